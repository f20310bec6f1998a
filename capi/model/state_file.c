/* Saving, restoring and resetting a model's state.
 *
 * Until a model has a peer or has learned, all of its state is its plans', and a restart needs no
 * Python. ferrule/_model/state_file.py reads the same file. */
#include "base/error.h"
#include "model.h"
#include "packed_file.h"
#include "python/runtime.h"
#include "stored.h"

static packed_file file_of(const model *self) {
  const char *hash = self->facts[FACT_HASH];
  return (packed_file){self->settings.name, "model state", hash ? hash : ""};
}

static ferrule_status save(model *self, const char *path) {
  return packed_file_write(file_of(self), path, &self->store.state);
}

static ferrule_status restore(model *self, const char *path) {
  const ferrule_status status = packed_file_read(file_of(self), path, &self->store.state);
  const ferrule_array *seed = state_find(&self->store.state, SEED_SLOT);
  if (status != FERRULE_OK || !seed || seed->dtype != FERRULE_INT64 || seed->rank) return status;
  return model_show_seed(self, *(const int64_t *)seed->data);
}

static ferrule_status reset(model *self, const char *path) {
  (void)path;
  return stored_reset_state(self);
}

static ferrule_status without_peer(ferrule_model handle, ferrule_status act(model *, const char *),
                                   const char *path) {
  model *self;
  TRY(handle_retain(handle.id, KIND_MODEL, &self));
  ferrule_status status = NATIVE_NOT_COVERED;
  pthread_mutex_lock(&self->attach_lock);
  if (!object_has_peer(self) && !self->own_weights.count && path && *path) {
    pthread_mutex_lock(&self->store.state.turn);
    status = act(self, path);
    kind_changes += act != save;
    pthread_mutex_unlock(&self->store.state.turn);
  }
  pthread_mutex_unlock(&self->attach_lock);
  object_release(self);
  return status;
}

ferrule_status ferrule_model_save_state(ferrule_model handle, const char *path) {
  ferrule_status status = without_peer(handle, save, path);
  return status == NATIVE_NOT_COVERED ? runtime_call("model_save_state", "Ms", handle, path)
                                      : status;
}

ferrule_status ferrule_model_restore_state(ferrule_model handle, const char *path) {
  ferrule_status status = without_peer(handle, restore, path);
  return status == NATIVE_NOT_COVERED ? runtime_call("model_restore_state", "Ms", handle, path)
                                      : status;
}

ferrule_status ferrule_model_reset_state(ferrule_model handle) {
  ferrule_status status = without_peer(handle, reset, "no file");
  return status == NATIVE_NOT_COVERED ? runtime_call("model_reset_state", "M", handle) : status;
}
