/* What this folder offers the Python runtime. cffi reads this file. None of it is in the ABI. */
#pragma once

#include <stddef.h>

#include "python/bridge.h"

#pragma GCC visibility push(default)

/* Fills `results` with tensors of the kinds and shapes that `forward` would give, whose values mean
 * nothing. The model does not change. */
ferrule_status ferrule_internal_model_preview(ferrule_model model, const ferrule_array *inputs,
                                              int32_t input_count, ferrule_dict results);

/* What the native engine has done to a tensor that Python adopts: see origins.h. */
typedef struct {
  const ferrule_array *gradient; /* accumulated so far, or NULL */
  void *origin;                  /* a new reference, or NULL */
  /* The origin's inputs, with NULL for those that require no gradient. */
  const ferrule_internal_entry *inputs;
  int32_t input_count;
  int32_t place; /* among the origin's results */
  int32_t is_spent;
} ferrule_internal_history;

void ferrule_internal_tensor_history(void *tensor, ferrule_internal_history *history);

/* Writes a gradient for each of the origin's inputs that requires one. */
ferrule_status ferrule_internal_origin_backward(void *origin, int32_t place,
                                                const ferrule_array *seed,
                                                const ferrule_array *gradients);
void ferrule_internal_origin_release(void *origin);

#pragma GCC visibility pop
