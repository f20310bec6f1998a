#include "learned.h"

#include <stdlib.h>

#include "base/error.h"
#include "for_python.h"

#define LEARNED_KIND "ferrule.weight"

const char *learned_name(const char *key) { return name_under(key, LEARNED_KIND); }

static ferrule_status reserve(model *self, const ferrule_array *weight) {
  ferrule_array first;
  if (state_find(&self->own_weights, weight->key)) return FERRULE_OK;
  /* A peer knows the first values itself. */
  if (!object_has_peer(self) && store_find_weight(&self->store, weight->key, &first))
    TRY(state_set(&self->store.first_weights, &first));
  return state_reserve(&self->own_weights, weight);
}

ferrule_status learned_reserve(model *self, const ferrule_array *weights, int32_t count) {
  ferrule_status status = FERRULE_OK;
  pthread_mutex_lock(&self->attach_lock);
  for (int32_t index = 0; status == FERRULE_OK && index < count; index++)
    status = reserve(self, &weights[index]);
  pthread_mutex_unlock(&self->attach_lock);
  return status == FERRULE_OK ? store_reserve_packing(&self->store) : status;
}

ferrule_status learned_write(const model *self, native_state *saved) {
  for (int32_t index = 0; index < self->own_weights.count; index++) {
    const ferrule_array *weight = &self->own_weights.entries[index].array;
    if (weight->dtype) TRY(state_set_under(saved, LEARNED_KIND, weight));
  }
  return FERRULE_OK;
}

static ferrule_status add_first_values(const model *self, native_state *wanted) {
  for (int32_t index = 0; index < self->own_weights.count; index++) {
    const ferrule_array *weight = &self->own_weights.entries[index].array;
    const ferrule_array *first = state_find(&self->store.first_weights, weight->key);
    if (weight->dtype) TRY(first ? state_set(wanted, first) : NATIVE_NOT_COVERED);
  }
  return object_has_peer(self) ? NATIVE_NOT_COVERED : FERRULE_OK;
}

static ferrule_status take_alone(model *self, const ferrule_array *weights, int32_t count) {
  bytes description;
  if (model_open_training(self, &description) != FERRULE_OK) return NATIVE_NOT_COVERED;
  for (const ferrule_array *each = weights; each < weights + count; each++)
    if (!store_has_weight_like(&self->store, each->key, each)) return NATIVE_NOT_COVERED;
  TRY(learned_reserve(self, weights, count));
  return model_learn(self, weights, count, NULL, NULL);
}

static ferrule_status take_with_peer(model *self, const ferrule_array *weights, int32_t count) {
  ferrule_internal_model_lend_weights(self); /* Its store may lack the packers. */
  TRY(model_learn(self, weights, count, NULL, NULL));
  return model_attach_peer(self);
}

/* Adds the saved weights to `wanted`, which it then takes and clears. */
static ferrule_status take_saved(model *self, const native_state *saved, native_state *wanted,
                                 ferrule_status status,
                                 ferrule_status take(model *, const ferrule_array *, int32_t)) {
  for (int32_t index = 0; status == FERRULE_OK && index < saved->count; index++) {
    ferrule_array weight = saved->entries[index].array;
    if ((weight.key = learned_name(weight.key))) status = state_set(wanted, &weight);
  }
  if (status == FERRULE_OK && wanted->count) {
    ferrule_array *weights = malloc((size_t)wanted->count * sizeof *weights);
    for (int32_t index = 0; weights && index < wanted->count; index++)
      weights[index] = wanted->entries[index].array;
    status = weights ? take(self, weights, wanted->count) : fail_memory();
    free(weights);
  }
  state_clear(wanted);
  return status;
}

ferrule_status learned_restore(model *self, const native_state *saved) {
  native_state wanted = {0};
  pthread_mutex_lock(&self->attach_lock);
  const ferrule_status status = add_first_values(self, &wanted);
  pthread_mutex_unlock(&self->attach_lock);
  return take_saved(self, saved, &wanted, status, take_alone);
}

ferrule_status learned_give_to_peer(model *self, const native_state *saved) {
  return take_saved(self, saved, &(native_state){0}, FERRULE_OK, take_with_peer);
}
