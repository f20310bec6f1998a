/* A model's state on the native engine: named arrays, which its plans read and replace. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/bytes.h"
#include "ferrule.h"

/* The int64 scalars that noise is made from. ferrule/_native/passes/noise.py names them too. */
#define SEED_SLOT "ferrule.seed"
#define DRAWS_SLOT "ferrule.draws"

typedef struct {
  ferrule_array array; /* contiguous; its key is the name */
  size_t capacity;
} state_entry;

/* All zeros is an empty state. */
typedef struct {
  state_entry *entries;
  int32_t count;
  pthread_mutex_t turn; /* which the functions below leave to their callers */
  bool is_lent;         /* the true values are elsewhere, so no plan may use these */
  bool is_news;         /* an entry has been replaced since somebody cleared this */
} native_state;

/* Counts the times, over all models, that results may have come to be of other kinds. */
extern atomic_uint kind_changes;

/* Drops all entries. */
void state_clear(native_state *state);

/* NULL if there is no state, or no such entry. It lasts until the state next changes. */
const ferrule_array *state_find(const native_state *state, const char *name);

/* Makes sure that `state_replace` will succeed, and changes no value. */
ferrule_status state_reserve(native_state *state, const ferrule_array *like);

/* Gives the entry with the key of `like` its dtype and shape. The caller then fills it. */
const ferrule_array *state_replace(native_state *state, const ferrule_array *like);

/* Copies a host array into the entry that has its key. */
ferrule_status state_set(native_state *state, const ferrule_array *value);

/* The same under the key "KIND/KEY". The second gives the KEY in such a key, or else NULL. */
ferrule_status state_set_under(native_state *state, const char *kind, const ferrule_array *value);
const char *name_under(const char *key, const char *kind);

/* Packed, each entry is int64 words and then bytes: the sizes of its name and of its data, its
 * dtype and rank, its extents; its name with a NUL; its data. The caller frees the data of
 * `*packed`. */
ferrule_status state_pack(const native_state *state, bytes *packed);

/* Replaces all entries, or on failure none. */
ferrule_status state_unpack(native_state *state, bytes packed);
