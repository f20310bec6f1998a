/* Trainers. The runtime does the work: here the calls of one rank are checked, and a refusal is
 * passed on to the other ranks, which would otherwise wait for this one. */
#include "base/array.h"
#include "base/error.h"
#include "capture.h"
#include "collectives.h"
#include "model/model.h"
#include "python/runtime.h"

typedef struct {
  object base;
  model *subject; /* a reference of its own, so that it outlives the model's handle */
  bool has_ranks;
} trainer;

static atomic_bool had_ranks; /* some trainer of this process */

static void clear(object *base) { object_release(((trainer *)base)->subject); }

static ferrule_status check_settings(const ferrule_setting *settings, int32_t count) {
  TRY(check_list(settings, count, "settings"));
  for (int32_t index = 0; index < count; index++) {
    if (!settings[index].key) return fail_null("settings[].key");
  }
  return FERRULE_OK;
}

static ferrule_status prepare(ferrule_model handle, const ferrule_trainer *result, trainer **self) {
  if (!result) return fail_null("trainer");
  *self = object_new(KIND_TRAINER, sizeof(trainer), clear);
  if (!*self) return fail_memory();
  TRY(handle_retain(handle.id, KIND_MODEL, &(*self)->subject));
  return model_attach_peer((*self)->subject);
}

ferrule_status ferrule_trainer_create(ferrule_model handle, const ferrule_setting *settings,
                                      int32_t setting_count, const int32_t *comm,
                                      ferrule_trainer *result) {
  trainer *self = NULL;
  ferrule_status status = check_settings(settings, setting_count);
  if (status == FERRULE_OK) status = prepare(handle, result, &self);
  if (status == FERRULE_OK) {
    status = runtime_call("trainer_create", "pppip#", self, self->subject, settings,
                          (int64_t)setting_count, comm, self->subject->settings.threads);
  } else if (comm) {
    status = comm_share_status(*comm, status);
  }
  if (status != FERRULE_OK) {
    object_release(self);
    return status;
  }
  runtime_note_peer(self);
  self->has_ranks = comm != NULL;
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

/* Starts a call whose arguments gave `status`, and finds the model's setting for threads. */
static ferrule_status begin(ferrule_trainer handle, ferrule_status status, int32_t *threads) {
  trainer *self;
  TRY(enter(handle, &self));
  bool has_ranks = self->has_ranks;
  *threads = self->subject->settings.threads;
  handle_leave(handle.id);
  if (status == FERRULE_OK || !has_ranks) return status;
  return ferrule_trainer_agree(handle, status, ferrule_error_message());
}

static ferrule_status check_arrays(const ferrule_array *arrays, int32_t count, const char *name,
                                   const char *role) {
  TRY(check_list(arrays, count, name));
  for (int32_t index = 0; index < count; index++) TRY(array_validate(&arrays[index], role, index));
  return FERRULE_OK;
}

ferrule_status ferrule_trainer_step(ferrule_trainer handle, const ferrule_array *inputs,
                                    int32_t input_count, const ferrule_array *targets,
                                    int32_t target_count, double *loss) {
  ferrule_status status = check_arrays(inputs, input_count, "inputs", "input");
  if (status == FERRULE_OK) status = check_arrays(targets, target_count, "targets", "target");
  int32_t threads;
  TRY(begin(handle, status, &threads));
  trainer *self;
  TRY(handle_retain(handle.id, KIND_TRAINER, &self));
  const model *subject = self->subject;
  capture *watch = subject->captures ? capture_arrays(subject, "step", inputs, input_count) : NULL;
  double unwanted;
  status = runtime_call("trainer_step", "RAA#>d", handle, inputs, input_count, targets,
                        target_count, threads, loss ? loss : &unwanted);
  if (watch) capture_end(watch, status, NULL, 0);
  object_release(self);
  return status;
}

static ferrule_status call_with_path(const char *entry, ferrule_trainer handle, const char *path) {
  int32_t threads;
  TRY(begin(handle, path ? FERRULE_OK : fail_null("path"), &threads));
  return runtime_call(entry, "Rs#", handle, path, threads);
}

ferrule_status ferrule_trainer_save(ferrule_trainer handle, const char *path) {
  return call_with_path("trainer_save", handle, path);
}

ferrule_status ferrule_trainer_restore(ferrule_trainer handle, const char *path) {
  return call_with_path("trainer_restore", handle, path);
}

ferrule_status ferrule_trainer_export(ferrule_trainer handle, const char *path) {
  return call_with_path("trainer_export", handle, path);
}

ferrule_status ferrule_trainer_get(ferrule_trainer handle, const char *key, double *value) {
  return runtime_call("trainer_get", "Rs>d", handle, key, value);
}

ferrule_status ferrule_trainer_set(ferrule_trainer handle, const char *key, double value) {
  return runtime_call("trainer_set", "Rsd", handle, key, value);
}

ferrule_status ferrule_trainer_release(ferrule_trainer *handle) {
  return handle_release((uint64_t *)handle, KIND_TRAINER);
}
