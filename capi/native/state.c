#include "state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"

atomic_uint kind_changes;

void state_clear(native_state *state) {
  for (int32_t i = 0; i < state->count; i++) {
    free((char *)state->entries[i].array.key);
    free(state->entries[i].array.data);
  }
  free(state->entries);
  state->entries = NULL;
  state->count = 0;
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
  state->is_news = true;
  if (array->dtype && array->dtype != like->dtype) kind_changes++;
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

ferrule_status state_set_under(native_state *state, const char *kind, const ferrule_array *value) {
  ferrule_array entry = *value;
  char *key;
  if (asprintf(&key, "%s/%s", kind, value->key) < 0) return fail_memory();
  entry.key = key;
  const ferrule_status status = state_set(state, &entry);
  free(key);
  return status;
}

const char *name_under(const char *key, const char *kind) {
  const size_t length = strlen(kind);
  return !strncmp(key, kind, length) && key[length] == '/' ? key + length + 1 : NULL;
}

typedef struct {
  int64_t name_size, data_size, dtype, rank;
} packed_head;

static packed_head head_of(const ferrule_array *array) {
  return (packed_head){strlen(array->key) + 1, array_elements(array) * dtype_size(array->dtype),
                       array->dtype, array->rank};
}

ferrule_status state_pack(const native_state *state, bytes *packed) {
  size_t size = 0;
  for (int32_t i = 0; i < state->count; i++) {
    const packed_head head = head_of(&state->entries[i].array);
    size += sizeof head + head.rank * sizeof(int64_t) + head.name_size + head.data_size;
  }
  unsigned char *data = malloc(size + 1), *end = data;
  if (!data) return fail_memory();
  for (int32_t i = 0; i < state->count; i++) {
    const ferrule_array *array = &state->entries[i].array;
    const packed_head head = head_of(array);
    if (!array->dtype) continue;
    end = mempcpy(mempcpy(end, &head, sizeof head), array->shape, head.rank * sizeof(int64_t));
    end = mempcpy(mempcpy(end, array->key, head.name_size), array->data, head.data_size);
  }
  *packed = (bytes){data, end - data};
  return FERRULE_OK;
}

static const void *take_bytes(bytes *rest, uint64_t size) {
  if (size > rest->size) return NULL;
  rest->size -= size;
  return (rest->data += size) - size;
}

static bool unpack_entry(bytes *rest, ferrule_array *array) {
  packed_head head;
  const void *part = take_bytes(rest, sizeof head);
  if (!part) return false;
  memcpy(&head, part, sizeof head);
  if (head.rank < 0 || head.rank > FERRULE_MAX_RANK || head.name_size < 1 ||
      !(part = take_bytes(rest, head.rank * sizeof(int64_t)))) {
    return false;
  }
  *array = (ferrule_array){.dtype = (int32_t)head.dtype, .rank = (int32_t)head.rank};
  memcpy(array->shape, part, head.rank * sizeof(int64_t));
  array->key = take_bytes(rest, head.name_size);
  array->data = (void *)take_bytes(rest, head.data_size);
  if (!array->key || array->key[head.name_size - 1] || !array->data ||
      array_validate(array, "slot", 0) != FERRULE_OK) {
    return false;
  }
  array_set_contiguous(array);
  return head_of(array).data_size == head.data_size;
}

ferrule_status state_unpack(native_state *state, bytes packed) {
  native_state fresh = {0};
  ferrule_status status = FERRULE_OK;
  for (ferrule_array array; packed.size && status == FERRULE_OK;) {
    status = unpack_entry(&packed, &array)
                 ? state_set(&fresh, &array)
                 : fail(FERRULE_ERROR_FILE, "The stored state is corrupt. Use another copy.");
  }
  state_clear(status == FERRULE_OK ? state : &fresh);
  if (status != FERRULE_OK) return status;
  state->entries = fresh.entries;
  state->count = fresh.count;
  state->is_news = true;
  return FERRULE_OK;
}
