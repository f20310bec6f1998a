/* Dict objects. The functions here take no lock: use them on a dict that no handle names. */
#pragma once

#include <pthread.h>

#include "python/bridge.h"
#include "tensor.h"

typedef struct dict dict;

/* Gives values to the entries that have none yet. */
typedef struct dict_filler {
  /* Before the entry of that index leaves the dict, or with -1 any of them. */
  ferrule_status (*fill)(struct dict_filler *self, int32_t index);
  void (*discard)(struct dict_filler *self);
} dict_filler;

struct dict {
  object base;
  pthread_mutex_t lock;
  ferrule_internal_entry *entries;
  int32_t size, capacity;
  dict_filler *filler; /* or NULL */
};

ferrule_status dict_new(dict **result);

/* A new dict of the tensors that `handles` name, without keys. A null handle gives a NULL entry.
 * The caller releases `*result`, also on failure. */
ferrule_status dict_from_list(const ferrule_tensor *handles, int32_t count, dict **result);

void dict_clear(dict *self);

/* Its tensors' descriptors, each with its key, which the caller frees; or NULL. No entry is NULL.
 */
ferrule_array *dict_arrays(const dict *self);

/* Appends an entry and takes over the reference to `value`, also on failure. Either may be NULL. */
ferrule_status dict_append(dict *self, const char *key, tensor *value);

/* Appends the entries of the dict that `source` names. */
ferrule_status dict_extend(dict *self, ferrule_dict source);

/* Exchanges the entries of `self` with those of the shared dict `other`. */
void dict_swap(dict *self, dict *other);
