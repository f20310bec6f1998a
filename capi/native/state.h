/* A model's state on the native engine: named arrays, which its plans read and replace. */
#pragma once

#include <stddef.h>

#include "ferrule.h"

typedef struct {
  ferrule_array array; /* contiguous; its key is the name */
  size_t capacity;
} state_entry;

/* All zeros is an empty state. It has no lock: calls that use it must take turns. */
typedef struct {
  state_entry *entries;
  int32_t count;
} native_state;

void state_clear(native_state *state);

/* NULL if there is no state, or no such entry. It lasts until the state next changes. */
const ferrule_array *state_find(const native_state *state, const char *name);

/* Makes sure that `state_replace` will succeed, and changes no value. */
ferrule_status state_reserve(native_state *state, const ferrule_array *like);

/* Gives the entry with the key of `like` its dtype and shape. The caller then fills it. */
const ferrule_array *state_replace(native_state *state, const ferrule_array *like);

/* Copies a host array into the entry that has its key. */
ferrule_status state_set(native_state *state, const ferrule_array *value);
