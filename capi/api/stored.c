#include "stored.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/seed.h"
#include "cache.h"
#include "python/bridge.h"
#include "python/runtime.h"

ferrule_status stored_open(const char *path, bool may_be_cached, bundle **found, bytes *original) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return FERRULE_OK;
  if (bundle_is_file(file)) return bundle_open(path, file, weights_are_shared(), found);
  const bytes content = may_be_cached && cache_is_on() ? read_whole(file) : (bytes){0};
  close(file);
  if (content.data && (*found = cache_find(path, content))) {
    *original = content;
  } else {
    free((void *)content.data);
  }
  return FERRULE_OK;
}

static ferrule_status copy_fact(model *self, const char *key) {
  bytes value;
  if (!bundle_find(self->bundle, "ferrule.fact/", key, &value)) return FERRULE_OK;
  char *text = strndup((const char *)value.data, value.size);
  if (!text) return fail_memory();
  ferrule_status status = ferrule_internal_model_set_fact(self, key, text);
  free(text);
  return status;
}

/* A program that has seeded torch expects the same noise in every run, so Python chooses for it. */
static ferrule_status choose_seed(model *self) {
  int64_t seed = seed_at_random();
  if (*self->preload || runtime_is_connected())
    TRY(runtime_call("model_choose_seed", "s>i", self->preload, &seed));
  return model_keep_seed(self, seed);
}

ferrule_status stored_reset_state(model *self) {
  bytes packed = {0};
  bundle_find(self->bundle, "ferrule.state", "", &packed);
  TRY(state_unpack(&self->state, packed));
  if (!self->has_seed) return FERRULE_OK;
  TRY(state_set(&self->state, &(ferrule_array){&self->seed, SEED_SLOT, .dtype = FERRULE_INT64}));
  TRY(state_set(&self->state, &(ferrule_array){&(int64_t){0}, DRAWS_SLOT, .dtype = FERRULE_INT64}));
  return model_show_seed(self, self->seed);
}

ferrule_status stored_start(model *self) {
  if (!self->bundle) return NATIVE_NOT_COVERED;
  const bool is_cached = self->original.data;
  native_plan *plan;
  ferrule_status status = bundle_open_plan(self->bundle, "", &plan);
  if (!plan && is_cached) {
    bundle_close(self->bundle);
    self->bundle = NULL;
    return NATIVE_NOT_COVERED;
  }
  TRY(status);
  if (!plan) {
    return fail(FERRULE_ERROR_FILE, "%s: this bundle has no plan. Compile it again.",
                self->settings.name);
  }
  TRY(model_install_plan(self, plan));
  self->awaits_examples = is_cached;
  TRY(is_cached ? copy_fact(self, "format")
                : ferrule_internal_model_set_fact(self, "format", "bundle"));
  TRY(ferrule_internal_model_set_fact(self, "device", "cpu"));
  TRY(copy_fact(self, "hash"));
  TRY(copy_fact(self, "returns"));
  if (!self->has_seed && native_reads_slot(plan, SEED_SLOT)) TRY(choose_seed(self));
  TRY(stored_reset_state(self));
  self->state.is_news = false;
  return FERRULE_OK;
}

ferrule_status stored_add_derivative(model *self, const char *name) {
  if (!self->bundle || self->changes || derivative_plans_find(self->derivatives, name))
    return NATIVE_NOT_COVERED;
  native_plan *plan;
  ferrule_status status = bundle_open_plan(self->bundle, name, &plan);
  if (plan) return model_install_derivative(self, name, plan);
  return status == FERRULE_OK || self->original.data ? NATIVE_NOT_COVERED : status;
}
