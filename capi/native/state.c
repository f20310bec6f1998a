#include "state.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"

void state_clear(native_state *state) {
  for (int32_t i = 0; i < state->count; i++) {
    free((char *)state->entries[i].array.key);
    free(state->entries[i].array.data);
  }
  free(state->entries);
  *state = (native_state){0};
}

static state_entry *entry_of(const native_state *state, const char *name) {
  for (int32_t i = 0; state && i < state->count; i++) {
    if (strcmp(state->entries[i].array.key, name) == 0) return &state->entries[i];
  }
  return NULL;
}

const ferrule_array *state_find(const native_state *state, const char *name) {
  const state_entry *entry = entry_of(state, name);
  return entry && entry->array.dtype ? &entry->array : NULL;
}

ferrule_status state_reserve(native_state *state, const ferrule_array *like) {
  state_entry *entry = entry_of(state, like->key);
  if (!entry) {
    state_entry *entries = realloc(state->entries, (state->count + 1) * sizeof *entries);
    if (!entries) return fail_memory();
    entry = (state->entries = entries) + state->count;
    *entry = (state_entry){.array.key = strdup(like->key)};
    if (!entry->array.key) return fail_memory();
    state->count++;
  }
  const size_t bytes = array_elements(like) * dtype_size(like->dtype) + 1;
  if (bytes > entry->capacity) {
    void *data = realloc(entry->array.data, bytes);
    if (!data) return fail_memory();
    entry->array.data = data;
    entry->capacity = bytes;
  }
  return FERRULE_OK;
}

const ferrule_array *state_replace(native_state *state, const ferrule_array *like) {
  ferrule_array *array = &entry_of(state, like->key)->array;
  array->dtype = like->dtype;
  array->rank = like->rank;
  memcpy(array->shape, like->shape, like->rank * sizeof *like->shape);
  array_set_contiguous(array);
  return array;
}

ferrule_status state_set(native_state *state, const ferrule_array *value) {
  TRY(state_reserve(state, value));
  array_copy(state_replace(state, value), value);
  return FERRULE_OK;
}
