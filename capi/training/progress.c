#include "progress.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "native/native.h"
#include "native/scratch.h"
#include "settings.h"

enum { DTYPE, ELEMENTS, IS_DEFAULT, FACTS_OF_A_PARAMETER };

size_t parameter_bytes(const parameter *of) {
  return (size_t)of->fresh.shape[0] * dtype_size(of->fresh.dtype);
}

ferrule_status progress_reserve(progress *self, int kind) {
  if (self->arrays[kind]) return FERRULE_OK;
  if (!(self->arrays[kind] = allocate_aligned(self->array_bytes + 1))) return fail_memory();
  memset(self->arrays[kind], 0, self->array_bytes);
  for (int32_t index = 0; kind == FRESH && index < self->count; index++)
    self->parameters[index].fresh = part_of(self, FRESH, &self->parameters[index]);
  return FERRULE_OK;
}

void parameter_add(const progress *self, int kind, const parameter *of) {
  const void *others = self->arrays[kind] + of->offset;
  void *own = of->fresh.data;
  const int64_t count = of->fresh.shape[0];
  if (of->fresh.dtype == FERRULE_REAL32) {
    for (int64_t i = 0; i < count; i++) ((float *)own)[i] += ((const float *)others)[i];
  } else {
    for (int64_t i = 0; i < count; i++) ((double *)own)[i] += ((const double *)others)[i];
  }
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
  const size_t room = (size_t)self->description.count + 1;
  self->parameters = calloc(room, sizeof *self->parameters);
  self->learned = calloc(room, sizeof *self->learned);
  self->used = calloc(room, sizeof *self->used);
  if (!self->parameters || !self->learned || !self->used) return fail_memory();
  twister_seed(&self->stream, (uint64_t)setting_number(&self->settings, "seed", 0));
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
  for (parameter *each = self->parameters; each < self->parameters + self->count; each++) {
    if (each->fresh.dtype != self->parameters->fresh.dtype) return NATIVE_NOT_COVERED;
    each->offset = self->array_bytes;
    if (each->is_trained) self->array_bytes += parameter_bytes(each);
  }
  return self->count ? FERRULE_OK : NATIVE_NOT_COVERED;
}

void progress_drop_parameters(progress *self) {
  free(self->parameters);
  self->parameters = NULL;
  self->count = 0;
}

void progress_clear(progress *self) {
  progress_drop_parameters(self);
  state_clear(&self->settings);
  state_clear(&self->inputs);
  state_clear(&self->description);
  state_clear(&self->changes);
  free(self->loss_name);
  free(self->learned);
  free(self->used);
  free(self->noise.start);
  free(self->block);
  scratch_free(&self->scratch);
  for (int kind = 0; kind < ARRAY_KINDS; kind++) free(self->arrays[kind]);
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

const ferrule_array *saved_entry(const native_state *saved, const char *kind, const char *name) {
  for (int32_t index = 0; index < saved->count; index++) {
    const char *own = name_under(saved->entries[index].array.key, kind);
    if (own && !strcmp(own, name)) return &saved->entries[index].array;
  }
  return NULL;
}

static ferrule_array integer(const char *key, const int64_t *value) {
  return (ferrule_array){(void *)value, key, .dtype = FERRULE_INT64};
}

static ferrule_status write_part(const progress *self, int kind, const parameter *of,
                                 native_state *saved, const char *name) {
  const ferrule_array part = part_of(self, kind, of);
  return state_set_under(saved, name, &part);
}

ferrule_status progress_write(const progress *self, native_state *saved) {
  for (int32_t index = 0; index < self->settings.count; index++)
    TRY(state_set_under(saved, "setting", &self->settings.entries[index].array));
  for (int32_t index = 0; index < self->inputs.count; index++)
    TRY(state_set_under(saved, "input", &self->inputs.entries[index].array));
  const ferrule_array places[] = {integer("steps", &self->steps),
                                  integer("updates", &self->updates),
                                  twister_entry(&self->stream, STREAM_KEY)};
  for (size_t each = 0; each < sizeof places / sizeof *places; each++)
    TRY(state_set(saved, &places[each]));
  const char *moments[MOST_MOMENTS];
  const int moment_count = progress_moments(&self->settings, moments);
  for (const parameter *each = self->parameters; each < self->parameters + self->count; each++) {
    if (!each->is_trained) continue;
    const ferrule_array updates = integer(each->fresh.key, &each->updates);
    TRY(state_set_under(saved, "step", &updates));
    if (each->is_pending) TRY(write_part(self, PENDING, each, saved, "pending"));
    for (int moment = 0; each->updates && moment < moment_count; moment++)
      TRY(write_part(self, FIRST_MOMENT + moment, each, saved, moments[moment]));
  }
  return FERRULE_OK;
}

static ferrule_status read_part(progress *self, int kind, const parameter *of,
                                const ferrule_array *entry, bool is_trial) {
  if (!entry || entry->dtype != of->fresh.dtype || array_elements(entry) != of->fresh.shape[0])
    return NATIVE_NOT_COVERED;
  TRY(progress_reserve(self, kind));
  if (!is_trial) memcpy(part_of(self, kind, of).data, entry->data, parameter_bytes(of));
  return FERRULE_OK;
}

static ferrule_status read_parameter(progress *self, parameter *of, const native_state *saved,
                                     const native_state *settings, bool is_trial) {
  const char *name = of->fresh.key, *moments[MOST_MOMENTS];
  const ferrule_array *updates = saved_entry(saved, "step", name);
  if (!of->is_trained) return updates ? NATIVE_NOT_COVERED : FERRULE_OK;
  if (!updates || updates->dtype != FERRULE_INT64 || updates->rank) return NATIVE_NOT_COVERED;
  const int64_t count = *(const int64_t *)updates->data;
  const ferrule_array *pending = saved_entry(saved, "pending", name);
  if (pending) TRY(read_part(self, PENDING, of, pending, is_trial));
  for (int moment = 0; moment < progress_moments(settings, moments); moment++) {
    const int kind = FIRST_MOMENT + moment;
    if (count) TRY(read_part(self, kind, of, saved_entry(saved, moments[moment], name), is_trial));
    if (!count && !is_trial && self->arrays[kind])
      memset(part_of(self, kind, of).data, 0, parameter_bytes(of));
  }
  if (!is_trial) of->updates = count, of->is_pending = pending;
  return FERRULE_OK;
}

static ferrule_status copy_kind(const native_state *saved, const char *kind, native_state *to) {
  for (int32_t index = 0; index < saved->count; index++) {
    ferrule_array entry = saved->entries[index].array;
    if (!(entry.key = name_under(entry.key, kind))) continue;
    if (strcmp(kind, "setting") != 0 || setting_is_saved(entry.key)) TRY(state_set(to, &entry));
  }
  return FERRULE_OK;
}

/* `next` gets the settings, the inputs and the stream. */
static ferrule_status read_into(progress *self, const native_state *saved, progress *next) {
  const ferrule_array *stream = state_find(saved, STREAM_KEY);
  if (stream && !twister_read(&next->stream, stream)) return NATIVE_NOT_COVERED;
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
    TRY(read_parameter(self, &self->parameters[index], saved, &next->settings, true));
  return FERRULE_OK;
}

static void swap(native_state *one, native_state *other) {
  const native_state held = *one;
  *one = *other;
  *other = held;
}

ferrule_status progress_try(progress *self, const native_state *saved) {
  progress next = {0};
  const ferrule_status status = read_into(self, saved, &next);
  progress_clear(&next);
  return status;
}

ferrule_status progress_read(progress *self, const native_state *saved) {
  progress next = {.stream = self->stream};
  const ferrule_status status = read_into(self, saved, &next);
  if (status == FERRULE_OK) {
    swap(&self->settings, &next.settings);
    swap(&self->inputs, &next.inputs);
    self->stream = next.stream;
    self->steps = (int64_t)setting_number(saved, "steps", 0);
    self->updates = (int64_t)setting_number(saved, "updates", 0);
    for (int32_t index = 0; index < self->count; index++)
      read_parameter(self, &self->parameters[index], saved, &self->settings, false);
  }
  progress_clear(&next);
  return status;
}
