#include "trainer.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "python/runtime.h"
#include "settings.h"
#include "updates.h"

static pthread_mutex_t adoption = PTHREAD_MUTEX_INITIALIZER;

static void clear(object *base) {
  trainer *self = (trainer *)base;
  progress_clear(&self->own);
  free(self->reason);
  ferrule_model_release(&self->adopted);
  object_release(self->subject);
}

/* The peer is to see the weights that the model has learned natively. */
static ferrule_status prepare(object *base, int32_t *threads) {
  model *subject = ((trainer *)base)->subject;
  *threads = subject->settings.threads;
  return model_attach_peer(subject);
}

static void set_reason(trainer *self, const char *lines) {
  free(self->reason);
  self->reason = lines ? strndup(lines, strcspn(lines, "\n")) : NULL;
}

/* What keeps every step from running natively, or NULL. `backward` may still do so. */
static const char *obstacle_to_steps(const trainer *self) {
  if (self->has_ranks) return "it learns on several ranks";
  const char *found = setting_text(&self->own.description, "ferrule.obstacle", NULL);
  return found || settings_loss(&self->own.settings, 0, 0) ? found : "its loss is a file";
}

bool trainer_is_alone(const trainer *self) {
  return !object_has_peer(self) && !obstacle_to_steps(self);
}

static ferrule_status describe(trainer *self, ferrule_model handle) {
  bytes description;
  if (model_open_training(self->subject, &description) != FERRULE_OK) {
    int64_t size;
    TRY(runtime_call("model_describe_training", "M>s", handle, &description.data, &size));
    description.size = (size_t)size;
  }
  return progress_begin(&self->own, description);
}

ferrule_status trainer_new(ferrule_model handle, const ferrule_setting *settings, int32_t count,
                           const int32_t *comm, trainer **result) {
  trainer *self = *result = object_new(KIND_TRAINER, sizeof(trainer), clear);
  if (!self) return fail_memory();
  self->base.prepare = prepare;
  self->has_ranks = comm != NULL;
  TRY(settings_parse(settings, count, &self->own.settings));
  TRY(handle_retain(handle.id, KIND_MODEL, &self->subject));
  const ferrule_status status = comm ? NATIVE_NOT_COVERED : describe(self, handle);
  if (status > 0) return status;
  self->is_lent = status != FERRULE_OK;
  if (self->is_lent) progress_drop_parameters(&self->own);
  set_reason(self, obstacle_to_steps(self));
  return self->is_lent || self->reason ? model_attach_peer(self->subject) : FERRULE_OK;
}

/* ---- The peer ---- */

ferrule_status trainer_attach_peer(trainer *self, const int32_t *comm) {
  if (object_has_peer(self)) return FERRULE_OK;
  TRY(model_attach_peer(self->subject));
  bytes settings;
  TRY(state_pack(&self->own.settings, &settings));
  const ferrule_status status =
      runtime_call("trainer_create", "ppbp#", self, self->subject, settings.data,
                   (int64_t)settings.size, comm, self->subject->settings.threads);
  free((void *)settings.data);
  if (status == FERRULE_OK) runtime_note_peer(self);
  return status;
}

ferrule_status trainer_lend(trainer *self, ferrule_trainer handle) {
  if (self->is_lent) return FERRULE_OK;
  TRY(trainer_attach_peer(self, NULL));
  native_state saved = {0};
  bytes packed = {0};
  ferrule_status status = progress_write(&self->own, &saved);
  if (status == FERRULE_OK) status = state_pack(&saved, &packed);
  state_clear(&saved);
  if (status == FERRULE_OK)
    status = runtime_call("trainer_take", "Rb", handle, packed.data, (int64_t)packed.size);
  free((void *)packed.data);
  self->is_lent = status == FERRULE_OK;
  return status;
}

ferrule_status trainer_take_back(trainer *self, ferrule_trainer handle) {
  if (!self->is_lent) return FERRULE_OK;
  const char *packed;
  int64_t size;
  TRY(runtime_call("trainer_give", "Ri>s", handle, (int64_t)self->own.count, &packed, &size));
  native_state saved = {0};
  ferrule_status status = state_unpack(&saved, (bytes){(const void *)packed, (size_t)size});
  if (status == FERRULE_OK) status = progress_read(&self->own, &saved);
  state_clear(&saved);
  self->is_lent = status != FERRULE_OK || !self->own.count;
  return status;
}

/* ---- Native calls ---- */

/* Calls go through the model's one handle. If its owner has released that, this takes its place. */
static ferrule_status adopt_model(trainer *self, model_call *call) {
  model *subject = self->subject;
  if (begin(call, (ferrule_model){subject->id}) == FERRULE_OK) return FERRULE_OK;
  while (!handle_is_idle(subject->id)) sched_yield();
  TRY(handle_store(object_retain(subject), &self->adopted.id));
  subject->id = self->adopted.id;
  return begin(call, self->adopted);
}

static ferrule_status begin_natively(trainer *self, model_call *call) {
  if (!self->own.count) return NATIVE_NOT_COVERED;
  if (self->subject->tracks_weights) {
    set_reason(self, "its model's caller trains it in a loop of its own too");
    return NATIVE_NOT_COVERED;
  }
  pthread_mutex_lock(&adoption);
  const ferrule_status status = adopt_model(self, call);
  pthread_mutex_unlock(&adoption);
  return status;
}

/* Where Python runs anyway, torch says more exactly what is wrong with a batch. */
static ferrule_status end_natively(trainer *self, model_call *call, const char *action,
                                   ferrule_status status) {
  const bool is_final = status == FERRULE_OK || status == FERRULE_ERROR_MEMORY ||
                        (status > 0 && status != FERRULE_ERROR_ENGINE && !runtime_is_running());
  const char *obstacle = call->refusal ? call->refusal : "no plan takes the call";
  if (status == FERRULE_OK || !is_final) set_reason(self, is_final ? NULL : obstacle);
  for (int32_t index = 0; index < self->own.count; index++)
    self->own.parameters[index].is_fresh = false;
  end(call, status == FERRULE_OK ? action : NULL, status);
  return is_final ? status : NATIVE_NOT_COVERED;
}

/* An export needs to know what they are like. */
static ferrule_status note_inputs(trainer *self, array_list inputs) {
  native_state *known = &self->own.inputs;
  for (int32_t index = 0; index < inputs.count; index++) {
    ferrule_array ordered, *input = &ordered;
    array_reorder(input, &inputs.at[index], self->subject->settings.reversed);
    char key[256];
    snprintf(key, sizeof key, "%d/%s", index, input->key ? input->key : "");
    if (!index && known->count != inputs.count) state_clear(known);
    if (index < known->count && strcmp(known->entries[index].array.key, key) != 0) {
      state_clear(known);
      return note_inputs(self, inputs);
    }
    /* Its dtype and its extents, and a scalar's bytes. */
    int64_t facts[2 + FERRULE_MAX_RANK] = {input->dtype};
    if (!input->rank) memcpy(&facts[1], input->data, dtype_size(input->dtype));
    memcpy(&facts[2], input->shape, (size_t)input->rank * sizeof *facts);
    TRY(state_set(known, &(ferrule_array){facts, key, .dtype = FERRULE_INT64, .rank = 1,
                                          .shape = {2 + input->rank}, .strides = {sizeof *facts}}));
  }
  return FERRULE_OK;
}

/* The peer's entries must not run while this thread is inside the model's handle. */
static ferrule_status take_gradients(trainer *self, ferrule_trainer handle, model_call *call,
                                     bool is_step) {
  if (self->is_lent) step_out(call);
  TRY(trainer_take_back(self, handle));
  TRY(step_in(call));
  progress *own = &self->own;
  const int64_t accumulate = (int64_t)setting_number(&own->settings, "accumulate", 1);
  TRY(updates_take(call, own, is_step && (own->steps + 1) % (accumulate ? accumulate : 1) == 0));
  own->steps += is_step;
  return FERRULE_OK;
}

ferrule_status trainer_step(trainer *self, ferrule_trainer handle, batch given, double *loss) {
  if (obstacle_to_steps(self)) {
    set_reason(self, obstacle_to_steps(self));
    return NATIVE_NOT_COVERED;
  }
  model_call call;
  TRY(begin_natively(self, &call));
  double found;
  ferrule_status status = gradients_of_loss(&call, &self->own, given, &found);
  if (status == FERRULE_OK && !isfinite(found)) {
    status = fail(FERRULE_ERROR_MODEL,
                  "%s: the loss is not finite. " UNCHANGED
                  " Check the batch for NaN and infinity, or lower the learning rate.",
                  self->subject->settings.name);
  }
  if (status == FERRULE_OK) status = take_gradients(self, handle, &call, true);
  if (status == FERRULE_OK) status = note_inputs(self, given.inputs);
  if (status == FERRULE_OK) *loss = found;
  return end_natively(self, &call, "step", status);
}

ferrule_status trainer_backward(trainer *self, ferrule_trainer handle, array_list inputs,
                                array_list weights, array_list gradients) {
  model_call call;
  TRY(begin_natively(self, &call));
  ferrule_status status = gradients_of_sum(&call, &self->own, inputs, weights, gradients);
  if (status == FERRULE_OK) status = take_gradients(self, handle, &call, false);
  if (status == FERRULE_OK) status = note_inputs(self, inputs);
  return end_natively(self, &call, "backward", status);
}

ferrule_status trainer_update(trainer *self) {
  if (self->is_lent) return NATIVE_NOT_COVERED;
  bool has_any = false;
  for (int32_t index = 0; index < self->own.count; index++)
    has_any |= self->own.parameters[index].is_pending;
  if (!has_any) {
    return fail(FERRULE_ERROR_ARGUMENT, "%s: there is no gradient to apply. Call backward first.",
                self->subject->settings.name);
  }
  model_call call;
  TRY(begin_natively(self, &call));
  return end_natively(self, &call, "update", updates_take(&call, &self->own, true));
}
