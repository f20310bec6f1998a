/* What the C library and the Python runtime offer each other. cffi reads this file. None of it is
 * part of the ABI: the two sides always come from one build. The folders below this one declare
 * their share in a for_python.h. */
#pragma once

#include <stddef.h>

#include "ferrule.h"

#pragma GCC visibility push(default)

/* One argument or result of a runtime call. runtime.h lists which fields each kind uses. */
typedef struct {
  int64_t integer;
  double real;
  void *pointer;
} ferrule_internal_value;

/* A tensor object, or NULL for None, with its key or NULL. */
typedef struct {
  const char *key;
  void *tensor;
} ferrule_internal_entry;

/* `stream` is NULL, or has the calling thread's CUDA stream and its device's index. */
typedef ferrule_status (*ferrule_internal_dispatch)(const char *name, const char *signature,
                                                    ferrule_internal_value *values,
                                                    const ferrule_internal_value *stream);

/* The runtime announces its dispatcher, and withdraws it when its interpreter shuts down. */
void ferrule_internal_connect(ferrule_internal_dispatch dispatch);
void ferrule_internal_disconnect(void);

/* Call after torch is first imported: calls made once exit() has begun to unload it are refused. */
void ferrule_internal_watch_exit(void);

/* What ferrule_cuda_allow_tf32 last asked for, or -1. It waits here until torch is imported. */
int32_t ferrule_internal_tf32_setting(void);

/* How many threads the runtime call that this thread is in may use. */
int32_t ferrule_internal_call_threads(void);

/* Bracket code that imports modules, which may install signal handlers or bring in OpenMP. */
void *ferrule_internal_imports_begin(void);
ferrule_status ferrule_internal_imports_end(void *saved);

ferrule_status ferrule_internal_fail(ferrule_status status, const char *message);

/* A new tensor object over memory that its Python peer owns, or NULL. */
void *ferrule_internal_tensor_new(const ferrule_array *array, int32_t requires_grad);

/* Marks the tensor as having a peer, which takes over `*owned` (or NULL) and must pass it to
 * `*release` in the end. */
const ferrule_array *ferrule_internal_tensor_adopt(void *tensor, int32_t *requires_grad,
                                                   void **owned, void (**release)(void *));

/* The tensor's array if it only borrows host memory, and so needs no peer. Otherwise NULL. */
const ferrule_array *ferrule_internal_tensor_plain(void *tensor);

/* For a tensor that has a new peer, which has joined a graph or left one. */
void ferrule_internal_tensor_set_requires_grad(void *tensor, int32_t flag);

/* Appends to a dict object, taking over the reference to `tensor`. */
ferrule_status ferrule_internal_dict_append(void *dict, const char *key, void *tensor);

/* Sets what ferrule_model_info reports for `key`. */
ferrule_status ferrule_internal_model_set_fact(void *model, const char *key, const char *value);

/* Whether ferrule_model_follow_ftorch was called. */
int32_t ferrule_internal_model_follows_ftorch(void *model);

#pragma GCC visibility pop
