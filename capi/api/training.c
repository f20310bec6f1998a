/* Trainers. A call runs natively if it can, and else in the runtime. A refusal is passed on to the
 * other ranks, which would otherwise wait for this one. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/options.h"
#include "capture.h"
#include "model/derivative_call.h"
#include "native/fpguard.h"
#include "python/runtime.h"
#include "training/settings.h"
#include "training/trainer.h"

ferrule_status ferrule_trainer_create(ferrule_model handle, const ferrule_setting *settings,
                                      int32_t setting_count, const int32_t *comm,
                                      ferrule_trainer *result) {
  trainer *self = NULL;
  ferrule_status status =
      result ? trainer_new(handle, settings, setting_count, &self) : fail_null("trainer");
  status = trainer_begin(self, comm, status);
  if (status != FERRULE_OK) {
    object_release(self);
    return status;
  }
  TRY(handle_store(self, &result->id));
  if (self->ranks) team_remember(self->ranks, *result);
  return FERRULE_OK;
}

/* The other ranks may still have the trainer that this rank has released, and wait for it. */
static ferrule_status retain(ferrule_trainer handle, trainer **self) {
  const ferrule_status status = handle_retain(handle.id, KIND_TRAINER, self);
  return status == FERRULE_OK ? status : team_refuse_stale(handle, status);
}

static ferrule_status agree(trainer *self, ferrule_status status) {
  if (self->ranks) status = ranks_settle(self->ranks->group, "ferrule_trainer_agree", status);
  object_release(self);
  return status;
}

ferrule_status ferrule_trainer_agree(ferrule_trainer handle, ferrule_status status,
                                     const char *message) {
  trainer *self;
  TRY(retain(handle, &self));
  return agree(self, failure_of_host(status, message));
}

/* Starts a call whose arguments gave `status`. On success, `finish` must follow. */
static ferrule_status start(ferrule_trainer handle, ferrule_status status, trainer **self) {
  TRY(retain(handle, self));
  if (status != FERRULE_OK) return agree(*self, status);
  pthread_mutex_lock(&(*self)->lock);
  return FERRULE_OK;
}

/* The same for a call that a rank makes by itself. */
static ferrule_status start_alone(ferrule_trainer handle, trainer **self) {
  TRY(handle_retain(handle.id, KIND_TRAINER, self));
  pthread_mutex_lock(&(*self)->lock);
  return FERRULE_OK;
}

static ferrule_status finish(trainer *self, ferrule_status status) {
  pthread_mutex_unlock(&self->lock);
  object_release(self);
  return status;
}

/* Whether the peer is to make a call to which the native engine has answered `*status`. */
static bool falls_back(trainer *self, ferrule_trainer handle, ferrule_status *status) {
  return *status == NATIVE_NOT_COVERED && (*status = trainer_lend(self, handle)) == FERRULE_OK;
}

/* The same for a collective call. */
static bool all_fall_back(trainer *self, ferrule_trainer handle, ferrule_status *status) {
  return *status == NATIVE_NOT_COVERED &&
         (*status = trainer_lend_together(self, handle, "a call on torch")) == FERRULE_OK;
}

/* After a collective call on the peer which, if it succeeds, leaves no gradient unshared. */
static ferrule_status shared(trainer *self, ferrule_status status) {
  if (status == FERRULE_OK) self->peer_has_unshared = false;
  return status;
}

/* After a step on the peer, which has then tried the model's rows. */
static void note_batching(trainer *self, ferrule_trainer handle) {
  double joins;
  if (runtime_call("trainer_get", "Rs>d", handle, "joins_batches", &joins) != FERRULE_OK) return;
  self->batches = joins != 0 ? JOINED : APART;
}

static ferrule_status check_arrays(array_list arrays, const char *name, const char *role) {
  TRY(check_list(arrays.at, arrays.count, name));
  for (int32_t index = 0; index < arrays.count; index++)
    TRY(array_validate(&arrays.at[index], role, index));
  return FERRULE_OK;
}

ferrule_status ferrule_trainer_step_masked(ferrule_trainer handle, const ferrule_array *inputs,
                                           int32_t input_count, const ferrule_array *targets,
                                           int32_t target_count, const ferrule_array *masks,
                                           double *loss) {
  const batch given = {{inputs, input_count}, {targets, target_count}, masks, NULL, NULL};
  const int32_t mask_count = masks ? target_count : 0;
  ferrule_status status = check_arrays(given.inputs, "inputs", "input");
  if (status == FERRULE_OK) status = check_arrays(given.targets, "targets", "target");
  if (status == FERRULE_OK) status = check_arrays((array_list){masks, mask_count}, "masks", "mask");
  trainer *self;
  TRY(start(handle, status, &self));
  const model *subject = self->subject;
  capture *watch = subject->captures ? capture_arrays(subject, "step", inputs, input_count) : NULL;
  double unwanted;
  status = trainer_step(self, handle, given, loss ? loss : &unwanted);
  if (all_fall_back(self, handle, &status)) {
    status = runtime_call("trainer_step", "RAAA>d", handle, inputs, input_count, targets,
                          target_count, masks, mask_count, loss ? loss : &unwanted);
    if (shared(self, status) == FERRULE_OK && self->ranks) note_batching(self, handle);
  }
  if (watch) capture_end(watch, status, NULL, 0);
  return finish(self, status);
}

ferrule_status ferrule_trainer_step(ferrule_trainer handle, const ferrule_array *inputs,
                                    int32_t input_count, const ferrule_array *targets,
                                    int32_t target_count, double *loss) {
  return ferrule_trainer_step_masked(handle, inputs, input_count, targets, target_count, NULL,
                                     loss);
}

static ferrule_status backward_in_torch(trainer *self, ferrule_trainer handle, array_list inputs,
                                        array_list weights, array_list gradients) {
  const size_t count = (size_t)weights.count + (size_t)gradients.count + 1;
  derivative_call call = {FERRULE_INTERNAL_GRADIENT,
                          inputs,
                          weights,
                          gradients,
                          {0},
                          &self->subject->settings,
                          malloc(count * sizeof *call.matches)};
  ferrule_status status = call.matches ? derivative_match_inputs(&call) : fail_memory();
  if (status == FERRULE_OK) {
    status = runtime_call("trainer_backward", "RppAAW", handle, &call, call.matches, inputs.at,
                          inputs.count, weights.at, weights.count, gradients.at, gradients.count);
  }
  self->peer_has_unshared |= status == FERRULE_OK;
  free(call.matches);
  return status;
}

ferrule_status ferrule_trainer_backward(ferrule_trainer handle, const ferrule_array *inputs,
                                        int32_t input_count, const ferrule_array *weights,
                                        int32_t weight_count, const ferrule_array *gradients,
                                        int32_t gradient_count) {
  const array_list x = {inputs, input_count}, seeds = {weights, weight_count};
  const array_list found = {gradients, gradient_count};
  TRY(check_arrays(x, "inputs", "input"));
  TRY(check_arrays(seeds, "weights", "weight"));
  TRY(check_arrays(found, "gradients", "gradient"));
  trainer *self;
  TRY(start_alone(handle, &self));
  ferrule_status status = trainer_backward(self, handle, x, seeds, found);
  if (falls_back(self, handle, &status)) status = backward_in_torch(self, handle, x, seeds, found);
  return finish(self, status);
}

ferrule_status ferrule_trainer_update(ferrule_trainer handle) {
  trainer *self;
  TRY(start(handle, FERRULE_OK, &self));
  ferrule_status status = trainer_update(self, handle);
  if (all_fall_back(self, handle, &status))
    status = shared(self, runtime_call("trainer_update", "R", handle));
  return finish(self, status);
}

ferrule_status ferrule_trainer_save(ferrule_trainer handle, const char *path) {
  trainer *self;
  TRY(start(handle, path ? FERRULE_OK : fail_null("path"), &self));
  ferrule_status status = trainer_save(self, handle, path);
  if (all_fall_back(self, handle, &status))
    status = shared(self, runtime_call("trainer_save", "Rs", handle, path));
  return finish(self, status);
}

ferrule_status ferrule_trainer_restore(ferrule_trainer handle, const char *path) {
  trainer *self;
  TRY(start(handle, path ? FERRULE_OK : fail_null("path"), &self));
  ferrule_status status = trainer_restore(self, path);
  if (all_fall_back(self, handle, &status)) {
    status = shared(self, runtime_call("trainer_restore", "Rs", handle, path));
    if (status == FERRULE_OK) status = trainer_take_back(self, handle);
  }
  return finish(self, status);
}

ferrule_status ferrule_trainer_export(ferrule_trainer handle, const char *path) {
  trainer *self;
  TRY(start(handle, path ? FERRULE_OK : fail_null("path"), &self));
  ferrule_status status = trainer_export(self, path);
  if (all_fall_back(self, handle, &status))
    status = runtime_call("trainer_export", "Rs", handle, path);
  return finish(self, status);
}

static ferrule_status get_own(const trainer *self, const char *key, double *value) {
  const progress *own = &self->own;
  if (!strcmp(key, "steps") || !strcmp(key, "updates")) {
    *value = (double)(*key == 's' ? own->steps : own->updates);
  } else if (!strcmp(key, "joins_batches")) {
    *value = self->batches == JOINED;
  } else if (!strcmp(key, "learning_rate")) {
    const fp_state host = fp_enter();
    *value = settings_learning_rate(&own->settings, own->updates);
    fp_leave(host);
  } else {
    return NATIVE_NOT_COVERED;
  }
  return FERRULE_OK;
}

ferrule_status ferrule_trainer_get(ferrule_trainer handle, const char *key, double *value) {
  if (!key || !value) return fail_null(key ? "value" : "key");
  trainer *self;
  TRY(start_alone(handle, &self));
  ferrule_status status =
      self->is_lent ? NATIVE_NOT_COVERED : get_own(self, word_from(key).text, value);
  if (falls_back(self, handle, &status))
    status = runtime_call("trainer_get", "Rs>d", handle, key, value);
  return finish(self, status);
}

ferrule_status ferrule_trainer_info(ferrule_trainer handle, const char *key, const char **text,
                                    int64_t *size) {
  if (!key) return fail_null("key");
  const bool is_engine = !strcmp(word_from(key).text, "engine");
  if (!is_engine && strcmp(word_from(key).text, "reason") != 0)
    return fail(FERRULE_ERROR_KEY, "A trainer has no text \"%s\". Ask for engine or reason.", key);
  trainer *self;
  TRY(start_alone(handle, &self));
  const char *engine = self->reason ? "torch" : "native";
  const char *found = is_engine ? engine : self->reason ? self->reason : "";
  return finish(self, return_text(found, strlen(found), text, size));
}

ferrule_status ferrule_trainer_set(ferrule_trainer handle, const char *key, double value) {
  if (!key) return fail_null("key");
  trainer *self;
  TRY(start_alone(handle, &self));
  bytes packed = {0};
  ferrule_status status = settings_adjust(&self->own.settings, key, value);
  if (status == FERRULE_OK && self->is_lent) status = state_pack(&self->own.settings, &packed);
  if (packed.data)
    status = runtime_call("trainer_take_settings", "Rb", handle, packed.data, (int64_t)packed.size);
  free((void *)packed.data);
  return finish(self, status);
}

ferrule_status ferrule_trainer_release(ferrule_trainer *handle) {
  return handle_release((uint64_t *)handle, KIND_TRAINER);
}
