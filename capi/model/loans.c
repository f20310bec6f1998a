/* The moves between the states of a model's numbers, which model.h names. */
#include <stdlib.h>
#include <time.h>

#include "base/error.h"
#include "for_python.h"
#include "model.h"
#include "stored.h"

const unsigned *ferrule_internal_kind_changes(void) { return (const unsigned *)&kind_changes; }

static void begin_change(model *self) {
  pthread_mutex_lock(&self->change_lock);
  self->holds |= CHANGING;
  while (!handle_is_idle(self->id)) nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
  pthread_mutex_lock(&self->lock);
  for (; self->unfinished; self->unfinished = self->unfinished->next) {
    self->unfinished->finish(self->unfinished);
  }
}

static ferrule_status end_change(model *self, ferrule_status status) {
  pthread_mutex_unlock(&self->lock);
  self->holds &= ~CHANGING;
  pthread_mutex_unlock(&self->change_lock);
  return status;
}

static void forget(model *self) {
  programs_clear(&self->programs);
  store_forget(&self->store);
  self->files.are_outdated = true;
  self->files.is_all_open = false;
}

void ferrule_internal_model_forget(void *self) {
  begin_change(self);
  forget(self);
  end_change(self, FERRULE_OK);
}

ferrule_status ferrule_internal_model_lend_state(void *self, void **packed, size_t *size) {
  native_state *state = &((model *)self)->store.state;
  bytes copy = {0};
  pthread_mutex_lock(&state->turn);
  const ferrule_status status = state->is_news ? state_pack(state, &copy) : FERRULE_OK;
  state->is_lent = status == FERRULE_OK;
  pthread_mutex_unlock(&state->turn);
  kind_changes++;
  *packed = (void *)copy.data;
  *size = copy.size;
  return status;
}

ferrule_status ferrule_internal_model_return_state(void *self, const void *packed, size_t size) {
  native_state *state = &((model *)self)->store.state;
  pthread_mutex_lock(&state->turn);
  const ferrule_status status = state_unpack(state, (bytes){packed, size});
  state->is_lent = status != FERRULE_OK;
  state->is_news = false;
  pthread_mutex_unlock(&state->turn);
  return status;
}

void ferrule_internal_model_lend_weights(void *pointer) {
  model *self = pointer;
  self->holds |= WEIGHTS_LENT;
  self->generation++;
}

static ferrule_status replace(model *self, const ferrule_array *weights, int32_t count,
                              bool *holds) {
  TRY(store_replace(&self->store, weights, count, holds));
  if (!*holds) forget(self);
  return FERRULE_OK;
}

ferrule_status ferrule_internal_model_return_weights(void *pointer, const ferrule_array *weights,
                                                     int32_t count, int32_t *holds) {
  model *self = pointer;
  bool all_hold = true;
  begin_change(self);
  const ferrule_status status = replace(self, weights, count, &all_hold);
  if (status == FERRULE_OK) self->holds &= ~WEIGHTS_LENT;
  *holds = all_hold;
  return end_change(self, status);
}

/* ---- Weights that change here ---- */

/* An entry of the cache has neither weights nor packers. */
static ferrule_status open_everything(model *self) {
  model_files *files = &self->files;
  ferrule_status status = NATIVE_NOT_COVERED;
  begin_change(self);
  if (files->own && !files->entry && !files->are_outdated) {
    status = stored_add_everything(self);
    files->is_all_open = status == FERRULE_OK;
  }
  return end_change(self, files->is_all_open ? FERRULE_OK : status);
}

ferrule_status model_open_training(model *self, bytes *description) {
  if (!self->files.own || !bundle_find(self->files.own, "ferrule.training", "", description))
    return NATIVE_NOT_COVERED;
  return open_everything(self);
}

static bool has_derived_weights(const store *of) {
  int32_t index = 0;
  while (index < of->weights.count && *of->weights.entries[index].array.key != DERIVED_MARK)
    index++;
  return index < of->weights.count;
}

/* What cannot be done here is left to the peer, which the next native call then waits for. */
static ferrule_status take_weights(model *self, const ferrule_array *weights, int32_t count) {
  for (int32_t index = 0; index < count; index++)
    TRY(state_set(&self->own_weights, &weights[index]));
  self->has_learned = true;
  self->generation++;
  bool holds = true;
  const bool is_done = !(self->holds & WEIGHTS_LENT) && !has_derived_weights(&self->store) &&
                       replace(self, weights, count, &holds) == FERRULE_OK;
  self->has_forgotten |= !holds;
  if (!is_done || !holds) self->holds |= WEIGHTS_LENT;
  return FERRULE_OK;
}

static ferrule_status work_on_store(model *self, model_work *work, void *context) {
  if (self->holds & WEIGHTS_LENT) return NATIVE_NOT_COVERED;
  pthread_mutex_lock(&self->store.lock);
  const ferrule_status status = work(context);
  pthread_mutex_unlock(&self->store.lock);
  return status;
}

ferrule_status model_learn(model *self, const ferrule_array *weights, int32_t count,
                           model_work *work, void *context) {
  pthread_mutex_lock(&self->attach_lock);
  begin_change(self);
  ferrule_status status = work ? work_on_store(self, work, context) : FERRULE_OK;
  if (status == FERRULE_OK) status = take_weights(self, weights, count);
  end_change(self, status);
  pthread_mutex_unlock(&self->attach_lock);
  return status;
}

static ferrule_status replace_weights(model *self, const ferrule_array *weights, int32_t count) {
  if (open_everything(self) != FERRULE_OK)
    return fail(FERRULE_ERROR_ENGINE, "%s: its plans are not its bundle's.", self->settings.name);
  TRY(store_check_weights(&self->store, weights, count));
  return model_learn(self, weights, count, NULL, NULL);
}

ferrule_status ferrule_internal_model_replace_weights(ferrule_model handle,
                                                      const ferrule_array *weights, int32_t count) {
  TRY(check_list(weights, count, "weights"));
  model *self;
  TRY(handle_retain(handle.id, KIND_MODEL, &self));
  const ferrule_status status = replace_weights(self, weights, count);
  object_release(self);
  return status;
}
