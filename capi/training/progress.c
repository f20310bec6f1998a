#include "progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "native/native.h"
#include "settings.h"

enum { DTYPE, ELEMENTS, IS_DEFAULT, FACTS_OF_A_PARAMETER };

size_t parameter_bytes(const parameter *of) {
  return (size_t)of->fresh.shape[0] * dtype_size(of->fresh.dtype);
}

ferrule_status parameter_reserve(const parameter *self, void **memory) {
  if (*memory) return FERRULE_OK;
  if (!(*memory = allocate_aligned(parameter_bytes(self) + 1))) return fail_memory();
  memset(*memory, 0, parameter_bytes(self));
  return FERRULE_OK;
}

/* Marks the parameter of that name, or those of that layer. False if there is none. */
static bool choose(progress *self, const char *name, size_t length) {
  while (length && *name == ' ') name++, length--;
  while (length && name[length - 1] == ' ') length--;
  bool is_found = false;
  for (parameter *each = self->parameters; each < self->parameters + self->count; each++) {
    const char *own = each->fresh.key;
    if (!strncmp(own, name, length) && strchr(".", own[length])) each->is_trained = is_found = true;
  }
  return is_found;
}

ferrule_status progress_begin(progress *self, bytes description) {
  TRY(state_unpack(&self->description, description));
  const char *names = setting_text(&self->settings, "parameters", NULL);
  if (!(self->parameters = calloc((size_t)self->description.count + 1, sizeof(parameter))))
    return fail_memory();
  for (int32_t index = 0; index < self->description.count; index++) {
    const ferrule_array *entry = &self->description.entries[index].array;
    if (entry->dtype != FERRULE_INT64 || array_elements(entry) != FACTS_OF_A_PARAMETER) continue;
    const int64_t *facts = entry->data;
    if (!dtype_is_real((int32_t)facts[DTYPE]) || (uint64_t)facts[ELEMENTS] >> 48) continue;
    parameter *next = &self->parameters[self->count++];
    next->fresh = (ferrule_array){
        .key = entry->key, .dtype = (int32_t)facts[DTYPE], .rank = 1, .shape = {facts[ELEMENTS]}};
    array_set_contiguous(&next->fresh);
    next->is_trained = !names && facts[IS_DEFAULT];
  }
  for (size_t length; names; names = names[length] ? names + length + 1 : NULL) {
    if (!choose(self, names, length = strcspn(names, ","))) return NATIVE_NOT_COVERED;
  }
  return self->count ? FERRULE_OK : NATIVE_NOT_COVERED;
}

void progress_drop_parameters(progress *self) {
  for (parameter *each = self->parameters; each - self->parameters < self->count; each++) {
    free(each->fresh.data);
    free(each->pending);
    free(each->unshared);
    for (int moment = 0; moment < MOST_MOMENTS; moment++) free(each->moments[moment]);
  }
  free(self->parameters);
  self->parameters = NULL;
  self->count = 0;
}

void progress_clear(progress *self) {
  progress_drop_parameters(self);
  state_clear(&self->settings);
  state_clear(&self->inputs);
  state_clear(&self->description);
}

int progress_moments(const native_state *settings, const char *names[MOST_MOMENTS]) {
  const char *optimizer = setting_text(settings, "optimizer", "");
  int count = 0;
  if (!strcmp(optimizer, "rmsprop")) {
    names[count++] = "square_avg";
  } else if (strcmp(optimizer, "sgd") != 0) {
    names[count++] = "exp_avg";
    names[count++] = "exp_avg_sq";
    if (setting_number(settings, "amsgrad", 0)) names[count++] = "max_exp_avg_sq";
    return count;
  }
  if (setting_number(settings, "momentum", 0)) names[count++] = "momentum_buffer";
  if (setting_number(settings, "centered", 0)) names[count++] = "grad_avg";
  return count;
}

/* ---- As named arrays ---- */

/* The rest of its key, if the entry is of that kind. */
static const char *name_in(const ferrule_array *entry, const char *kind) {
  const size_t length = strlen(kind);
  return !strncmp(entry->key, kind, length) && entry->key[length] == '/' ? entry->key + length + 1
                                                                         : NULL;
}

const ferrule_array *saved_entry(const native_state *saved, const char *kind, const char *name) {
  for (int32_t index = 0; index < saved->count; index++) {
    const char *own = name_in(&saved->entries[index].array, kind);
    if (own && !strcmp(own, name)) return &saved->entries[index].array;
  }
  return NULL;
}

ferrule_status save_entry(native_state *saved, const char *kind, const ferrule_array *value) {
  ferrule_array entry = *value;
  char *key;
  if (asprintf(&key, "%s/%s", kind, value->key) < 0) return fail_memory();
  entry.key = key;
  const ferrule_status status = state_set(saved, &entry);
  free(key);
  return status;
}

static ferrule_array integer(const char *key, const int64_t *value) {
  return (ferrule_array){(void *)value, key, .dtype = FERRULE_INT64};
}

static ferrule_status write_values(native_state *saved, const char *kind, const parameter *of,
                                   void *values) {
  ferrule_array entry = of->fresh;
  entry.data = values;
  return save_entry(saved, kind, &entry);
}

ferrule_status progress_write(const progress *self, native_state *saved) {
  for (int32_t index = 0; index < self->settings.count; index++)
    TRY(save_entry(saved, "setting", &self->settings.entries[index].array));
  for (int32_t index = 0; index < self->inputs.count; index++)
    TRY(save_entry(saved, "input", &self->inputs.entries[index].array));
  const ferrule_array counts[] = {integer("steps", &self->steps),
                                  integer("updates", &self->updates)};
  TRY(state_set(saved, &counts[0]));
  TRY(state_set(saved, &counts[1]));
  const char *moments[MOST_MOMENTS];
  const int moment_count = progress_moments(&self->settings, moments);
  for (const parameter *each = self->parameters; each < self->parameters + self->count; each++) {
    if (!each->is_trained) continue;
    const ferrule_array updates = integer(each->fresh.key, &each->updates);
    TRY(save_entry(saved, "step", &updates));
    if (each->is_pending) TRY(write_values(saved, "pending", each, each->pending));
    for (int moment = 0; each->updates && moment < moment_count; moment++)
      TRY(write_values(saved, moments[moment], each, each->moments[moment]));
  }
  return FERRULE_OK;
}

static ferrule_status read_values(const ferrule_array *entry, const parameter *of, void **values,
                                  bool is_trial) {
  if (!entry || entry->dtype != of->fresh.dtype || array_elements(entry) != of->fresh.shape[0])
    return NATIVE_NOT_COVERED;
  TRY(parameter_reserve(of, values));
  if (!is_trial) memcpy(*values, entry->data, parameter_bytes(of));
  return FERRULE_OK;
}

static ferrule_status read_parameter(parameter *self, const native_state *saved,
                                     const native_state *settings, bool is_trial) {
  const char *name = self->fresh.key, *moments[MOST_MOMENTS];
  const ferrule_array *updates = saved_entry(saved, "step", name);
  if (!self->is_trained) return updates ? NATIVE_NOT_COVERED : FERRULE_OK;
  if (!updates || updates->dtype != FERRULE_INT64 || updates->rank) return NATIVE_NOT_COVERED;
  const int64_t count = *(const int64_t *)updates->data;
  const ferrule_array *pending = saved_entry(saved, "pending", name);
  if (pending) TRY(read_values(pending, self, &self->pending, is_trial));
  for (int moment = 0; moment < progress_moments(settings, moments); moment++) {
    void **own = &self->moments[moment];
    if (count) TRY(read_values(saved_entry(saved, moments[moment], name), self, own, is_trial));
    if (!count && !is_trial && *own) memset(*own, 0, parameter_bytes(self));
  }
  if (!is_trial) self->updates = count, self->is_pending = pending;
  return FERRULE_OK;
}

static ferrule_status copy_kind(const native_state *saved, const char *kind, native_state *to) {
  for (int32_t index = 0; index < saved->count; index++) {
    ferrule_array entry = saved->entries[index].array;
    if (!(entry.key = name_in(&entry, kind))) continue;
    if (strcmp(kind, "setting") != 0 || setting_is_saved(entry.key)) TRY(state_set(to, &entry));
  }
  return FERRULE_OK;
}

/* `next` gets the settings and the inputs. */
static ferrule_status read_into(progress *self, const native_state *saved, progress *next) {
  TRY(copy_kind(saved, "setting", &next->settings));
  TRY(copy_kind(saved, "input", &next->inputs));
  for (int32_t index = 0; index < self->settings.count; index++) {
    const ferrule_array *own = &self->settings.entries[index].array;
    if (!setting_is_saved(own->key)) TRY(state_set(&next->settings, own));
  }
  if (strcmp(setting_text(&next->settings, "optimizer", ""),
             setting_text(&self->settings, "optimizer", "")) != 0) {
    return NATIVE_NOT_COVERED;
  }
  for (int32_t index = 0; index < self->count; index++)
    TRY(read_parameter(&self->parameters[index], saved, &next->settings, true));
  return FERRULE_OK;
}

static void swap(native_state *one, native_state *other) {
  const native_state held = *one;
  *one = *other;
  *other = held;
}

ferrule_status progress_read(progress *self, const native_state *saved) {
  progress next = {0};
  const ferrule_status status = read_into(self, saved, &next);
  if (status == FERRULE_OK) {
    swap(&self->settings, &next.settings);
    swap(&self->inputs, &next.inputs);
    self->steps = (int64_t)setting_number(saved, "steps", 0);
    self->updates = (int64_t)setting_number(saved, "updates", 0);
    for (int32_t index = 0; index < self->count; index++)
      read_parameter(&self->parameters[index], saved, &self->settings, false);
  }
  progress_clear(&next);
  return status;
}
