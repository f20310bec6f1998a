#include "model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/options.h"
#include "host/torch_memory.h"
#include "python/bridge.h"
#include "python/runtime.h"

/* A replaced plan, which a call on another thread may still be running. */
struct retired_plan {
  native_plan *plan;
  derivative_plans *derivatives;
  retired_plan *next;
};

static const char *const fact_keys[FACTS] = {"engine", "reason",  "device", "format",
                                             "hash",   "returns", "seed"};

static void close_retired(model *self) {
  while (self->retired) {
    retired_plan *first = self->retired;
    self->retired = first->next;
    native_close(first->plan);
    derivative_plans_free(first->derivatives);
    free(first);
  }
}

static void clear(object *base) {
  model *self = (model *)base;
  if (self->plan) native_close(self->plan);
  derivative_plans_free(self->derivatives);
  close_retired(self);
  for (int fact = 0; fact < FACTS; fact++) free(self->facts[fact]);
  free((char *)self->settings.name);
  state_clear(&self->state);
  bundle_close(self->bundle);
  free((void *)self->original.data);
  free(self->preload);
  pthread_mutex_destroy(&self->lock);
  pthread_mutex_destroy(&self->attach_lock);
  torch_memory_trim();
}

ferrule_status model_attach_peer(model *self) {
  if (object_has_peer(self)) return FERRULE_OK;
  ferrule_load_options options = {.engine = self->native_only ? "native" : "auto",
                                  .axes = self->settings.reversed ? "reversed" : "same",
                                  .preload = self->preload,
                                  .threads = self->settings.threads,
                                  .allow_pickle = self->allow_pickle,
                                  .seed = self->has_seed ? &self->seed : NULL};
  ferrule_status status = FERRULE_OK;
  pthread_mutex_lock(&self->attach_lock);
  bytes copy = {0}, examples = {0};
  if (!object_has_peer(self) && !self->original.data) status = bundle_copy(self->bundle, &copy);
  if (!object_has_peer(self) && status == FERRULE_OK) {
    const bytes content = copy.data ? copy : self->original;
    bundle_find(self->bundle, "ferrule.fact/", "examples", &examples);
    status =
        runtime_call("model_attach", "pspbb#", self, self->settings.name, &options, content.data,
                     (int64_t)content.size, examples.data, (int64_t)examples.size, options.threads);
    if (status == FERRULE_OK) runtime_note_peer(self);
  }
  free((void *)copy.data);
  pthread_mutex_unlock(&self->attach_lock);
  return status;
}

static ferrule_status prepare(object *base, int32_t *threads) {
  *threads = ((model *)base)->settings.threads;
  return model_attach_peer((model *)base);
}

ferrule_status model_keep_seed(model *self, int64_t seed) {
  self->has_seed = true;
  self->seed = seed;
  return model_show_seed(self, seed);
}

ferrule_status model_show_seed(model *self, int64_t seed) {
  char text[24];
  snprintf(text, sizeof text, "%" PRId64, seed);
  return ferrule_internal_model_set_fact(self, "seed", text);
}

ferrule_status model_new(const char *path, const ferrule_load_options *options, model **result) {
  model *self = *result = object_new(KIND_MODEL, sizeof(model), clear);
  if (!self) return fail_memory();
  self->base.prepare = prepare;
  pthread_mutex_init(&self->lock, NULL);
  pthread_mutex_init(&self->attach_lock, NULL);
  self->settings = (native_settings){.name = strdup(path),
                                     .reversed = strcmp(options->axes, "reversed") == 0,
                                     .threads = options->threads};
  self->native_only = strcmp(options->engine, "native") == 0;
  self->preload = strdup(options->preload);
  self->allow_pickle = options->allow_pickle;
  if (!self->settings.name || !self->preload) return fail_memory();
  return options->seed ? model_keep_seed(self, *options->seed) : FERRULE_OK;
}

ferrule_status ferrule_internal_model_set_plan(void *self, const void *bytes, size_t size) {
  native_plan *plan = NULL;
  if (size > 0) TRY(native_open(bytes, size, &plan));
  return model_install_plan(self, plan);
}

ferrule_status model_install_plan(model *self, native_plan *plan) {
  if (plan) native_attach_state(plan, &self->state);
  retired_plan *old = malloc(sizeof *old);
  if (!old) {
    if (plan) native_close(plan);
    return fail_memory();
  }
  pthread_mutex_lock(&self->lock);
  *old = (retired_plan){atomic_exchange(&self->plan, plan),
                        atomic_exchange(&self->derivatives, NULL), self->retired};
  if (old->plan) {
    self->retired = old;
  } else {
    free(old);
  }
  self->plan_is_old = false;
  /* Calls that enter from now on see the new plan. */
  if (handle_is_idle(self->id) && !self->plan_users) close_retired(self);
  pthread_mutex_unlock(&self->lock);
  return FERRULE_OK;
}

ferrule_status ferrule_internal_model_add_derivative(void *self, const char *name,
                                                     const void *bytes, size_t size) {
  native_plan *plan;
  TRY(native_open(bytes, size, &plan));
  return model_install_derivative(self, name, plan);
}

ferrule_status model_install_derivative(model *self, const char *name, native_plan *plan) {
  native_attach_state(plan, &self->state);
  pthread_mutex_lock(&self->lock);
  if (!self->derivatives) self->derivatives = derivative_plans_new();
  ferrule_status status = derivative_plans_add(self->derivatives, name, plan);
  pthread_mutex_unlock(&self->lock);
  return status;
}

int32_t ferrule_internal_model_outdate_plan(void *pointer) {
  model *self = pointer;
  self->changes++;
  self->state.generation++;
  return self->plan_is_old = self->plan != NULL;
}

void ferrule_internal_model_await_examples(void *self, int32_t wanted) {
  ((model *)self)->awaits_examples = wanted;
}

static int find_fact(const char *key) {
  int fact = 0;
  while (fact < FACTS && strcmp(key, fact_keys[fact]) != 0) fact++;
  return fact;
}

ferrule_status ferrule_internal_model_set_fact(void *pointer, const char *key, const char *value) {
  model *self = pointer;
  int fact = find_fact(key);
  if (fact == FACTS) return fail(FERRULE_ERROR_KEY, "A model has no fact \"%s\".", key);
  char *copy = strdup(value);
  if (!copy) return fail_memory();
  pthread_mutex_lock(&self->lock);
  free(self->facts[fact]);
  self->facts[fact] = copy;
  pthread_mutex_unlock(&self->lock);
  return FERRULE_OK;
}

static const char *read_fact(const model *self, int fact) {
  bool native = self->native_only || (self->plan && !self->left_plan);
  if (fact == FACT_ENGINE && native) return "native";
  if (fact == FACT_REASON && native) return "";
  if (fact == FACT_REASON && self->plan) {
    return "the last call needed gradients, another method, or inputs that the plan does not cover";
  }
  return self->facts[fact] ? self->facts[fact] : "";
}

static ferrule_status return_info(const model *self, const char *key, const char **text,
                                  int64_t *size) {
  int fact = find_fact(key);
  if (fact < FACTS || strcmp(key, "kernels") == 0) {
    const char *value = fact < FACTS ? read_fact(self, fact) : native_kernel_set();
    return return_text(value, strlen(value), text, size);
  }
  if (strcmp(key, "provenance") != 0) {
    return fail(
        FERRULE_ERROR_KEY,
        "A model has no fact \"%s\". Ask for engine, reason, device, format, hash, returns, "
        "seed, kernels or provenance.",
        key);
  }
  const char *seed = read_fact(self, FACT_SEED);
  char *line;
  int length = asprintf(&line, "ferrule %s model=%s sha256=%s engine=%s device=%s kernels=%s%s%s",
                        ferrule_version(), self->settings.name, read_fact(self, FACT_HASH),
                        read_fact(self, FACT_ENGINE), read_fact(self, FACT_DEVICE),
                        native_kernel_set(), *seed ? " seed=" : "", seed);
  if (length < 0) return fail_memory();
  ferrule_status status = return_text(line, (size_t)length, text, size);
  free(line);
  return status;
}

ferrule_status ferrule_model_info(ferrule_model handle, const char *key, const char **text,
                                  int64_t *size) {
  if (!key) return fail_null("key");
  model *self;
  TRY(handle_enter(handle.id, KIND_MODEL, &self));
  pthread_mutex_lock(&self->lock);
  ferrule_status status = return_info(self, word_from(key).text, text, size);
  pthread_mutex_unlock(&self->lock);
  handle_leave(handle.id);
  return status;
}

void model_profile(model *self, profile_mark start, const char *action, bool left_plan) {
  pthread_mutex_lock(&self->lock);
  const char *engine = left_plan ? self->facts[FACT_ENGINE] : "native";
  profile_record(start, self->settings.name, action, engine);
  pthread_mutex_unlock(&self->lock);
}

ferrule_status ferrule_model_release(ferrule_model *handle) {
  return handle_release((uint64_t *)handle, KIND_MODEL);
}
