/* Trainers. A call runs natively if it can, and else in the runtime. A refusal is passed on to the
 * other ranks, which would otherwise wait for this one. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/options.h"
#include "capture.h"
#include "collectives.h"
#include "derivative_call.h"
#include "native/fpguard.h"
#include "python/runtime.h"
#include "training/checkpoint.h"
#include "training/settings.h"
#include "training/trainer.h"

static atomic_bool had_ranks; /* some trainer of this process */

ferrule_status ferrule_trainer_create(ferrule_model handle, const ferrule_setting *settings,
                                      int32_t setting_count, const int32_t *comm,
                                      ferrule_trainer *result) {
  trainer *self = NULL;
  ferrule_status status =
      result ? trainer_new(handle, settings, setting_count, comm, &self) : fail_null("trainer");
  if (status == FERRULE_OK) {
    /* If torch is to run it, torch says now what is wrong. */
    if (self->is_lent || self->reason) status = trainer_attach_peer(self, comm);
  } else if (comm) {
    status = comm_share_status(*comm, status);
  }
  if (status != FERRULE_OK) {
    object_release(self);
    return status;
  }
  TRY(handle_store(self, &result->id));
  if (!comm) return FERRULE_OK;
  had_ranks = true;
  return runtime_call("trainer_note_handle", "Ri#", *result, (int64_t)result->id, 1);
}

/* The other ranks may still have the trainer that this rank has released, and wait for it. */
static ferrule_status refuse_stale(ferrule_trainer handle, ferrule_status status) {
  if (!had_ranks || !handle.id) return status;
  return runtime_call("trainer_refuse_stale", "iis#", (int64_t)handle.id, (int64_t)status,
                      ferrule_error_message(), 1);
}

static ferrule_status enter(ferrule_trainer handle, trainer **self) {
  ferrule_status status = handle_enter(handle.id, KIND_TRAINER, self);
  return status == FERRULE_OK ? status : refuse_stale(handle, status);
}

ferrule_status ferrule_trainer_agree(ferrule_trainer handle, ferrule_status status,
                                     const char *message) {
  trainer *self;
  TRY(enter(handle, &self));
  handle_leave(handle.id);
  return runtime_call("trainer_agree", "Ris#", handle, (int64_t)status, message ? message : "", 1);
}

/* Starts a call whose arguments gave `status`. On success, `finish` must follow. */
static ferrule_status start(ferrule_trainer handle, ferrule_status status, trainer **self) {
  TRY(enter(handle, self));
  const bool has_ranks = (*self)->has_ranks;
  if (status == FERRULE_OK) object_retain(*self);
  handle_leave(handle.id);
  if (status == FERRULE_OK) pthread_mutex_lock(&(*self)->lock);
  if (status == FERRULE_OK || !has_ranks) return status;
  return ferrule_trainer_agree(handle, status, ferrule_error_message());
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
  const batch given = {{inputs, input_count}, {targets, target_count}, masks};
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
  if (falls_back(self, handle, &status)) {
    status = runtime_call("trainer_step", "RAAA>d", handle, inputs, input_count, targets,
                          target_count, masks, mask_count, loss ? loss : &unwanted);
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
  ferrule_status status = trainer_update(self);
  if (falls_back(self, handle, &status)) status = runtime_call("trainer_update", "R", handle);
  return finish(self, status);
}

ferrule_status ferrule_trainer_save(ferrule_trainer handle, const char *path) {
  trainer *self;
  TRY(start(handle, path ? FERRULE_OK : fail_null("path"), &self));
  ferrule_status status = NATIVE_NOT_COVERED;
  if (*path && trainer_is_alone(self)) status = checkpoint_save(self->subject, &self->own, path);
  if (falls_back(self, handle, &status)) status = runtime_call("trainer_save", "Rs", handle, path);
  return finish(self, status);
}

ferrule_status ferrule_trainer_restore(ferrule_trainer handle, const char *path) {
  trainer *self;
  TRY(start(handle, path ? FERRULE_OK : fail_null("path"), &self));
  ferrule_status status = NATIVE_NOT_COVERED;
  if (trainer_is_alone(self)) status = checkpoint_restore(self->subject, &self->own, path);
  if (falls_back(self, handle, &status)) {
    status = runtime_call("trainer_restore", "Rs", handle, path);
    if (status == FERRULE_OK) status = trainer_take_back(self, handle);
  }
  return finish(self, status);
}

ferrule_status ferrule_trainer_export(ferrule_trainer handle, const char *path) {
  trainer *self;
  TRY(start(handle, path ? FERRULE_OK : fail_null("path"), &self));
  ferrule_status status = trainer_lend(self, handle);
  if (status == FERRULE_OK) status = runtime_call("trainer_export", "Rs", handle, path);
  return finish(self, status);
}

static ferrule_status get_own(const progress *own, const char *key, double *value) {
  const bool is_rate = !strcmp(key, "learning_rate");
  if (!strcmp(key, "steps") || !strcmp(key, "updates")) {
    *value = (double)(*key == 's' ? own->steps : own->updates);
  } else if (is_rate || !strcmp(key, "joins_batches")) {
    const fp_state host = fp_enter();
    *value = is_rate ? settings_learning_rate(&own->settings, own->updates) : 0;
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
      self->is_lent ? NATIVE_NOT_COVERED : get_own(&self->own, word_from(key).text, value);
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
