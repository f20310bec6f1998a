/* Saving, restoring and resetting a model's state.
 *
 * Until a model has a peer, all of its state is its plans' slots and the weights that it has
 * learned, and a restart needs no Python. ferrule/_model/state_file.py reads the same file. */
#include "base/error.h"
#include "learned.h"
#include "packed_file.h"
#include "python/runtime.h"
#include "stored.h"

static packed_file file_of(const model *self) {
  const char *hash = self->facts[FACT_HASH];
  return (packed_file){self->settings.name, "model state", hash ? hash : ""};
}

/* It leaves out the learned weights. */
static ferrule_status copy_slots(const native_state *from, native_state *to) {
  for (int32_t index = 0; index < from->count; index++) {
    const ferrule_array *entry = &from->entries[index].array;
    if (entry->dtype && !learned_name(entry->key)) TRY(state_set(to, entry));
  }
  return FERRULE_OK;
}

static ferrule_status copy_all(model *self, native_state *saved) {
  TRY(copy_slots(&self->store.state, saved));
  return learned_write(self, saved);
}

/* Leaves the former slots in `slots`. */
static ferrule_status take_slots(model *self, native_state *slots) {
  native_state *own = &self->store.state;
  const native_state former = {.entries = own->entries, .count = own->count};
  own->entries = slots->entries, own->count = slots->count;
  *slots = former;
  own->is_news = true;
  const ferrule_array *seed = state_find(own, SEED_SLOT);
  if (!seed || seed->dtype != FERRULE_INT64 || seed->rank) return FERRULE_OK;
  return model_show_seed(self, *(const int64_t *)seed->data);
}

static ferrule_status reset_slots(model *self, native_state *unused) {
  (void)unused;
  return stored_reset_state(self);
}

static ferrule_status without_peer(model *self, ferrule_status act(model *, native_state *),
                                   native_state *entries) {
  ferrule_status status = NATIVE_NOT_COVERED;
  pthread_mutex_lock(&self->attach_lock);
  if (!object_has_peer(self)) {
    pthread_mutex_lock(&self->store.state.turn);
    status = act(self, entries);
    kind_changes += act != copy_all;
    pthread_mutex_unlock(&self->store.state.turn);
  }
  pthread_mutex_unlock(&self->attach_lock);
  return status;
}

ferrule_status ferrule_model_save_state(ferrule_model handle, const char *path) {
  model *self;
  TRY(handle_retain(handle.id, KIND_MODEL, &self));
  native_state saved = {0};
  ferrule_status status = path && *path ? without_peer(self, copy_all, &saved) : NATIVE_NOT_COVERED;
  if (status == FERRULE_OK) status = packed_file_write(file_of(self), path, &saved);
  state_clear(&saved);
  object_release(self);
  return status == NATIVE_NOT_COVERED ? runtime_call("model_save_state", "Ms", handle, path)
                                      : status;
}

static ferrule_status restore_alone(model *self, const native_state *saved) {
  native_state slots = {0};
  ferrule_status status = copy_slots(saved, &slots);
  if (status == FERRULE_OK) status = learned_restore(self, saved);
  if (status == FERRULE_OK) status = without_peer(self, take_slots, &slots);
  state_clear(&slots);
  return status;
}

ferrule_status ferrule_model_restore_state(ferrule_model handle, const char *path) {
  model *self;
  TRY(handle_retain(handle.id, KIND_MODEL, &self));
  native_state saved = {0};
  ferrule_status status =
      path && *path ? packed_file_read(file_of(self), path, &saved) : NATIVE_NOT_COVERED;
  if (status == FERRULE_OK) status = restore_alone(self, &saved);
  if (status == NATIVE_NOT_COVERED) {
    status = runtime_call("model_restore_state", "Ms", handle, path);
    if (status == FERRULE_OK) status = learned_give_to_peer(self, &saved);
  }
  state_clear(&saved);
  object_release(self);
  return status;
}

ferrule_status ferrule_model_reset_state(ferrule_model handle) {
  model *self;
  TRY(handle_retain(handle.id, KIND_MODEL, &self));
  ferrule_status status = learned_restore(self, &(native_state){0});
  if (status == FERRULE_OK) status = without_peer(self, reset_slots, NULL);
  object_release(self);
  return status == NATIVE_NOT_COVERED ? runtime_call("model_reset_state", "M", handle) : status;
}
