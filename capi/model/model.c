#include "model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/options.h"
#include "for_python.h"
#include "host/torch_memory.h"
#include "python/bridge.h"
#include "python/runtime.h"

static const char *const fact_keys[FACTS] = {"engine", "reason",  "obstacles", "device",  "format",
                                             "hash",   "returns", "seed",      "compiler"};

static void clear(object *base) {
  model *self = (model *)base;
  programs_clear(&self->programs);
  store_forget(&self->store);
  state_clear(&self->store.state);
  state_clear(&self->own_weights);
  files_close(&self->files);
  for (int fact = 0; fact < FACTS; fact++) free(self->facts[fact]);
  free((char *)self->settings.name);
  free(self->preload);
  torch_memory_trim();
}

static ferrule_status attach(model *self) {
  ferrule_load_options options = {.engine = self->native_only ? "native" : "auto",
                                  .axes = self->settings.reversed ? "reversed" : "same",
                                  .preload = self->preload,
                                  .precision = self->files.precision.text,
                                  .threads = self->settings.threads,
                                  .allow_pickle = self->allow_pickle,
                                  .seed = self->has_seed ? &self->seed : NULL};
  bytes content = self->files.original, state = {0};
  bundle_find(files_main(&self->files), BLOB_FACT, "state", &state);
  ferrule_status status = self->files.own ? bundle_copy(self->files.own, &content) : FERRULE_OK;
  if (status == FERRULE_OK) {
    status =
        runtime_call("model_attach", "pspbb#", self, self->settings.name, &options, content.data,
                     (int64_t)content.size, state.data, (int64_t)state.size, options.threads);
    if (self->files.own) free((void *)content.data);
  }
  if (status == FERRULE_OK) runtime_note_peer(self);
  return status;
}

static ferrule_status hand_over_weights(model *self) {
  bytes weights;
  TRY(state_pack(&self->own_weights, &weights));
  const ferrule_status status =
      runtime_call("model_take_weights", "pbi#", self, weights.data, (int64_t)weights.size,
                   (int64_t)self->has_forgotten, self->settings.threads);
  free((void *)weights.data);
  TRY(status);
  state_clear(&self->own_weights);
  self->has_forgotten = self->has_learned = false;
  return FERRULE_OK;
}

ferrule_status model_attach_peer(model *self) {
  if (object_has_peer(self) && !self->has_learned) return FERRULE_OK;
  pthread_mutex_lock(&self->attach_lock);
  ferrule_status status = object_has_peer(self) ? FERRULE_OK : attach(self);
  if (status == FERRULE_OK && self->has_learned) status = hand_over_weights(self);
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
  self->settings = (native_settings){.name = strdup(path),
                                     .reversed = strcmp(options->axes, "reversed") == 0,
                                     .threads = options->threads};
  self->native_only = strcmp(options->engine, "native") == 0;
  self->preload = strdup(options->preload);
  self->allow_pickle = options->allow_pickle;
  self->files.precision = word_from(options->precision);
  if (!self->settings.name || !self->preload) return fail_memory();
  return options->seed ? model_keep_seed(self, *options->seed) : FERRULE_OK;
}

void *ferrule_internal_model_store(void *self) { return &((model *)self)->store; }

int64_t ferrule_internal_model_first_draw(void *self) { return ((model *)self)->first_draw; }

ferrule_status ferrule_internal_model_add_plan(void *pointer, const char *name, const void *content,
                                               size_t size) {
  model *self = pointer;
  native_plan *plan;
  TRY(store_open_copy(&self->store, &self->store.state, (bytes){content, size}, &plan));
  pthread_mutex_lock(&self->lock);
  const ferrule_status status = programs_add(&self->programs, name, plan);
  pthread_mutex_unlock(&self->lock);
  return status;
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
  const bool has_plans = self->programs.forward;
  const bool native = self->native_only || (has_plans && self->last_call == RAN_ON_PLAN);
  if (fact == FACT_ENGINE && native) return "native";
  if (fact == FACT_REASON || fact == FACT_OBSTACLES) {
    if (native) return "";
    if (has_plans && self->last_call == RAN_BEYOND_PLANS)
      return "the last call needed gradients or another method";
  }
  if (fact == FACT_COMPILER && !self->facts[fact]) return ferrule_version();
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
    return fail(FERRULE_ERROR_KEY,
                "A model has no fact \"%s\". Ask for engine, reason, obstacles, device, format, "
                "hash, returns, "
                "seed, compiler, kernels or provenance.",
                key);
  }
  const char *seed = read_fact(self, FACT_SEED);
  const bool is_native = !strcmp(read_fact(self, FACT_ENGINE), "native");
  char *line;
  int length = asprintf(
      &line,
      "ferrule %s model=%s sha256=%s engine=%s device=%s kernels=%s precision=%s compiler=%s%s%s",
      ferrule_version(), self->settings.name, read_fact(self, FACT_HASH),
      read_fact(self, FACT_ENGINE), read_fact(self, FACT_DEVICE), native_kernel_set(),
      native_precision(is_native ? self->programs.forward : NULL), read_fact(self, FACT_COMPILER),
      *seed ? " seed=" : "", seed);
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

void model_profile(model *self, profile_mark start, const char *action, bool is_native) {
  pthread_mutex_lock(&self->lock);
  const char *engine = is_native ? "native" : self->facts[FACT_ENGINE];
  profile_record(start, self->settings.name, action, engine);
  pthread_mutex_unlock(&self->lock);
}

ferrule_status ferrule_model_release(ferrule_model *handle) {
  return handle_release((uint64_t *)handle, KIND_MODEL);
}
