#include "joining.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

/* Each array's key is a letter for its role, its place, a slash and its own key. */
enum { INPUT = 'i', TARGET = 't', MASK = 'm' };

static ferrule_status add_arrays(native_state *part, char role, array_list arrays, bool reversed) {
  for (int32_t index = 0; index < arrays.count; index++) {
    ferrule_array array;
    array_reorder(&array, &arrays.at[index], reversed);
    if (array.device_type != FERRULE_CPU) return NATIVE_NOT_COVERED;
    char *key;
    if (asprintf(&key, "%c%d/%s", role, index, array.key ? array.key : "") < 0)
      return fail_memory();
    array.key = key;
    const ferrule_status status = state_set(part, &array);
    free(key);
    TRY(status);
  }
  return FERRULE_OK;
}

static ferrule_status pack(batch own, bool reversed, bytes *packed) {
  native_state part = {0};
  const array_list masks = {own.masks, own.masks ? own.targets.count : 0};
  ferrule_status status = add_arrays(&part, INPUT, own.inputs, reversed);
  if (status == FERRULE_OK) status = add_arrays(&part, TARGET, own.targets, reversed);
  if (status == FERRULE_OK) status = add_arrays(&part, MASK, masks, reversed);
  if (status == FERRULE_OK) status = state_pack(&part, packed);
  state_clear(&part);
  return status;
}

static ferrule_status keep_part(void *context, bytes packed) {
  joined_batch *self = context;
  if (!packed.size) return FERRULE_OK;
  native_state *longer = realloc(self->parts, ((size_t)self->part_count + 1) * sizeof *longer);
  if (!longer) return fail_memory();
  (self->parts = longer)[self->part_count] = (native_state){0};
  return state_unpack(&self->parts[self->part_count++], packed);
}

/* Makes `whole` a view of these arrays. */
static void show(joined_batch *self, const native_state *values, bool reversed) {
  int32_t inputs = 0, targets = 0;
  for (int32_t index = 0; index < values->count; index++) {
    const ferrule_array *array = &values->entries[index].array;
    inputs += *array->key == INPUT;
    targets += *array->key == TARGET;
    array_reorder(&self->arrays[index], array, reversed);
    const char *key = strchr(array->key, '/') + 1;
    self->arrays[index].key = *key ? key : NULL;
  }
  const ferrule_array *masks = self->arrays + inputs + targets;
  self->whole = (batch){.inputs = {self->arrays, inputs},
                        .targets = {self->arrays + inputs, targets},
                        .masks = values->count > inputs + targets ? masks : NULL};
}

static size_t size_of(const ferrule_array *array) {
  return (size_t)array_elements(array) * dtype_size(array->dtype);
}

/* An array without rows must be the same in all parts. */
static ferrule_status join_array(joined_batch *self, int32_t index, const int64_t *rows) {
  const ferrule_array *first = &self->parts->entries[index].array;
  ferrule_array whole = *first;
  bool has_rows = first->rank, is_same = true;
  whole.shape[0] = 0;
  for (int32_t part = 0; part < self->part_count; part++) {
    ferrule_array own = self->parts[part].entries[index].array;
    if (strcmp(own.key, first->key) != 0 || own.dtype != first->dtype) return NATIVE_NOT_COVERED;
    is_same &= size_of(&own) == size_of(first) && !memcmp(own.data, first->data, size_of(first));
    has_rows &= own.shape[0] == rows[part];
    whole.shape[0] += rows[part];
    own.shape[0] = first->shape[0];
    if (!array_has_shape(&own, first->rank, first->shape, false)) return NATIVE_NOT_COVERED;
  }
  if (!has_rows) return is_same ? state_set(&self->values, first) : NATIVE_NOT_COVERED;
  TRY(state_reserve(&self->values, &whole));
  char *next = state_replace(&self->values, &whole)->data;
  for (int32_t part = 0; part < self->part_count; part++) {
    const ferrule_array *own = &self->parts[part].entries[index].array;
    next = mempcpy(next, own->data, size_of(own));
  }
  return FERRULE_OK;
}

static ferrule_status join_rows(joined_batch *self, int64_t *rows) {
  for (int32_t part = 0; part < self->part_count; part++) {
    if (self->parts[part].count != self->parts->count) return NATIVE_NOT_COVERED;
    show(self, &self->parts[part], false);
    if ((rows[part] = batch_rows(self->whole, false)) < 0) return NATIVE_NOT_COVERED;
  }
  for (int32_t index = 0; index < self->parts->count; index++) TRY(join_array(self, index, rows));
  return FERRULE_OK;
}

static ferrule_status join(joined_batch *self, bool reversed) {
  if (!self->part_count) return NATIVE_NOT_COVERED;
  self->arrays = malloc((size_t)self->parts->count * sizeof *self->arrays);
  int64_t *rows = malloc((size_t)self->part_count * sizeof *rows);
  ferrule_status status = self->arrays && rows ? FERRULE_OK : fail_memory();
  if (status == FERRULE_OK && self->part_count > 1) status = join_rows(self, rows);
  if (status == FERRULE_OK)
    show(self, self->part_count > 1 ? &self->values : self->parts, reversed);
  free(rows);
  return status;
}

ferrule_status joining_gather(team *ranks, batch own, bool reversed, joined_batch *self) {
  bytes packed = {0};
  ferrule_status status = batch_is_empty(own) ? FERRULE_OK : pack(own, reversed, &packed);
  status = ranks_collect(ranks->group, "joining the batches", status, packed, keep_part, self);
  free((void *)packed.data);
  return status == FERRULE_OK && !ranks->group.rank ? join(self, reversed) : status;
}

void joining_clear(joined_batch *self) {
  while (self->part_count) state_clear(&self->parts[--self->part_count]);
  state_clear(&self->values);
  free(self->parts);
  free(self->arrays);
}
