#include "dict.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

void dict_clear(dict *self) {
  for (int32_t index = 0; index < self->size; index++) {
    free((char *)self->entries[index].key);
    object_release(self->entries[index].tensor);
  }
  self->size = 0;
  if (self->filler) self->filler->discard(self->filler);
  self->filler = NULL;
}

ferrule_array *dict_arrays(const dict *self) {
  ferrule_array *arrays = malloc((self->size + (size_t)1) * sizeof *arrays);
  for (int32_t index = 0; arrays && index < self->size; index++) {
    arrays[index] = ((tensor *)self->entries[index].tensor)->array;
    arrays[index].key = self->entries[index].key;
  }
  return arrays;
}

static void clear(object *base) {
  dict *self = (dict *)base;
  dict_clear(self);
  free(self->entries);
  pthread_mutex_destroy(&self->lock);
}

ferrule_status dict_new(dict **result) {
  *result = object_new(KIND_DICT, sizeof(dict), clear);
  if (!*result) return fail_memory();
  pthread_mutex_init(&(*result)->lock, NULL);
  return FERRULE_OK;
}

static bool make_room(dict *self) {
  if (self->size < self->capacity) return true;
  int32_t capacity = self->capacity ? 2 * self->capacity : 8;
  void *entries = realloc(self->entries, (size_t)capacity * sizeof *self->entries);
  if (!entries) return false;
  self->entries = entries;
  self->capacity = capacity;
  return true;
}

ferrule_status dict_append(dict *self, const char *key, tensor *value) {
  char *copy = key ? strdup(key) : NULL;
  if ((key && !copy) || !make_room(self)) {
    free(copy);
    object_release(value);
    return fail_memory();
  }
  self->entries[self->size++] = (ferrule_internal_entry){copy, value};
  return FERRULE_OK;
}

ferrule_status dict_from_list(const ferrule_tensor *handles, int32_t count, dict **result) {
  TRY(dict_new(result));
  TRY(check_list(handles, count, "tensors"));
  for (int32_t index = 0; index < count; index++) {
    tensor *value = NULL;
    if (handles[index].id) TRY(handle_retain(handles[index].id, KIND_TENSOR, &value));
    TRY(dict_append(*result, NULL, value));
  }
  return FERRULE_OK;
}

ferrule_status ferrule_internal_dict_append(void *self, const char *key, void *value) {
  return dict_append(self, key, value);
}

static ferrule_status fill(dict *self, int32_t index) {
  return self->filler ? self->filler->fill(self->filler, index) : FERRULE_OK;
}

static ferrule_status open_dict(ferrule_dict handle, dict **self) {
  TRY(handle_enter(handle.id, KIND_DICT, self));
  pthread_mutex_lock(&(*self)->lock);
  return FERRULE_OK;
}

static ferrule_status close_dict(ferrule_dict handle, dict *self, ferrule_status status) {
  pthread_mutex_unlock(&self->lock);
  handle_leave(handle.id);
  return status;
}

ferrule_status dict_extend(dict *self, ferrule_dict source) {
  dict *other;
  TRY(open_dict(source, &other));
  ferrule_status status = fill(other, -1);
  for (int32_t index = 0; index < other->size && status == FERRULE_OK; index++) {
    ferrule_internal_entry entry = other->entries[index];
    status = dict_append(self, entry.key, object_retain(entry.tensor));
  }
  return close_dict(source, other, status);
}

void dict_swap(dict *self, dict *other) {
  ferrule_internal_entry *entries = self->entries;
  int32_t size = self->size, capacity = self->capacity;
  dict_filler *filler = self->filler;
  pthread_mutex_lock(&other->lock);
  self->filler = other->filler, other->filler = filler;
  self->entries = other->entries, self->size = other->size, self->capacity = other->capacity;
  other->entries = entries, other->size = size, other->capacity = capacity;
  pthread_mutex_unlock(&other->lock);
}

static ferrule_internal_entry *find(dict *self, const char *key) {
  for (int32_t index = 0; index < self->size; index++) {
    if (strcmp(self->entries[index].key, key) == 0) return &self->entries[index];
  }
  return NULL;
}

static ferrule_status fail_key(const dict *self, const char *key) {
  fail(FERRULE_ERROR_KEY, "The dict has no key \"%s\". %s", key,
       self->size ? "Use one of its keys:"
                  : "It is empty: insert the entry, or run the model first");
  for (int32_t index = 0; index < self->size; index++) {
    fail(FERRULE_ERROR_KEY, "%s%s \"%s\"", ferrule_error_message(), index ? "," : "",
         self->entries[index].key);
  }
  return fail(FERRULE_ERROR_KEY, "%s.", ferrule_error_message());
}

ferrule_status ferrule_dict_create(ferrule_dict *result) {
  dict *self;
  TRY(dict_new(&self));
  return handle_store(self, (uint64_t *)result);
}

ferrule_status ferrule_dict_clone(ferrule_dict source, ferrule_dict *result) {
  dict *self;
  TRY(dict_new(&self));
  ferrule_status status = dict_extend(self, source);
  if (status == FERRULE_OK) return handle_store(self, (uint64_t *)result);
  object_release(self);
  return status;
}

ferrule_status ferrule_dict_insert(ferrule_dict handle, const char *key, ferrule_tensor value,
                                   int32_t replace) {
  if (!key) return fail_null("key");
  void *spare;
  TRY(handle_retain(value.id, KIND_TENSOR, &spare));
  dict *self;
  ferrule_status status = open_dict(handle, &self);
  if (status == FERRULE_OK) {
    ferrule_internal_entry *entry = find(self, key);
    if (!entry) {
      status = dict_append(self, key, object_retain(spare));
    } else if (replace && (status = fill(self, -1)) == FERRULE_OK) {
      void *old = entry->tensor;
      entry->tensor = spare;
      spare = old;
    }
    close_dict(handle, self, status);
  }
  /* Outside the lock, since releasing a tensor may wait for Python. */
  object_release(spare);
  return status;
}

ferrule_status ferrule_dict_get(ferrule_dict handle, const char *key, ferrule_tensor *result) {
  if (!key) return fail_null("key");
  dict *self;
  TRY(open_dict(handle, &self));
  ferrule_internal_entry *entry = find(self, key);
  ferrule_status status =
      entry ? fill(self, (int32_t)(entry - self->entries)) : fail_key(self, key);
  void *value = status == FERRULE_OK ? object_retain(entry->tensor) : NULL;
  TRY(close_dict(handle, self, status));
  return handle_store(value, (uint64_t *)result);
}

ferrule_status ferrule_dict_size(ferrule_dict handle, int64_t *size) {
  if (!size) return fail_null("size");
  dict *self;
  TRY(open_dict(handle, &self));
  *size = self->size;
  return close_dict(handle, self, FERRULE_OK);
}

ferrule_status ferrule_dict_key(ferrule_dict handle, int64_t index, const char **key,
                                int64_t *size) {
  dict *self;
  TRY(open_dict(handle, &self));
  if (index < 0 || index >= self->size) {
    return close_dict(handle, self,
                      fail(FERRULE_ERROR_ARGUMENT,
                           "The dict has %d entries, so none has index %" PRId64 ". Count from 0.",
                           self->size, index));
  }
  const char *found = self->entries[index].key;
  return close_dict(handle, self, return_text(found, strlen(found), key, size));
}

ferrule_status ferrule_dict_release(ferrule_dict *handle) {
  return handle_release((uint64_t *)handle, KIND_DICT);
}
