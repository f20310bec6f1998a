/* Loading a model: a bundle or a cached plan here, and anything else in the runtime. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/seed.h"
#include "base/threads.h"
#include "capture.h"
#include "devices.h"
#include "model/cache.h"
#include "model/model.h"
#include "model/stored.h"
#include "python/bridge.h"
#include "python/runtime.h"
#include "ranks/ballot.h"

static const char *first_set(const char *value, const char *fallback) {
  return value && *value ? value : fallback;
}

/* Holds the text of the options that are words. */
typedef struct {
  option_word device, engine, axes, precision;
} load_words;

/* Fills in the defaults and the environment's settings, so that no string is NULL. */
static ferrule_status resolve(ferrule_load_options *options, load_words *words) {
  *words = (load_words){device_requested(options->device), word_from(options->engine),
                        word_from(options->axes), word_from(options->precision)};
  if (!*words->engine.text) words->engine = word_from_environment("FERRULE_ENGINE");
  if (!*words->precision.text) words->precision = word_from_environment("FERRULE_PRECISION");
  options->precision = words->precision.text;
  options->device = words->device.text;
  options->engine = first_set(words->engine.text, "auto");
  options->axes = first_set(words->axes.text, "same");
  options->preload = first_set(options->preload, "");
  options->name = first_set(options->name, "");
  if (strcmp(options->axes, "same") != 0 && strcmp(options->axes, "reversed") != 0) {
    return fail(FERRULE_ERROR_ARGUMENT, "axes is \"%s\". Use \"reversed\" or \"same\".",
                options->axes);
  }
  const char *precision = first_set(options->precision, "model");
  if (strcmp(precision, "model") && strcmp(precision, "float32") && strcmp(precision, "bfloat16")) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "there is no precision \"%s\". Set precision or FERRULE_PRECISION to one of: "
                "model, float32, bfloat16.",
                precision);
  }
  if (options->threads < 0) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "threads is %d. Use a positive number, or 0 to let Ferrule choose.",
                options->threads);
  }
  return threads_resolve(&options->threads);
}

static bool allows_plan_alone(const ferrule_load_options *options) {
  bool native = !strcmp(options->engine, "auto") || !strcmp(options->engine, "native");
  return native && device_is_host(options->device) && !*options->name;
}

/* `content` stands in for the file, if it has data. */
static ferrule_status open_in_runtime(model *self, const ferrule_load_options *options,
                                      bytes content) {
  TRY(runtime_call("model_load", "pspb#", self, self->settings.name, options, content.data,
                   (int64_t)content.size, options->threads));
  runtime_note_peer(self);
  return FERRULE_OK;
}

/* What `preload` runs, and what a pickle does, may differ while the file stays the same. */
static bool allows_cache(const ferrule_load_options *options) {
  return !preloads_something(options->preload) && !options->allow_pickle;
}

static ferrule_status start(model *self, const ferrule_load_options *options) {
  ferrule_status status = stored_start(self);
  if (status != NATIVE_NOT_COVERED) return status;
  status = open_in_runtime(self, options, self->files.original);
  if (status == FERRULE_ERROR_RUNTIME && self->files.is_old_bundle) {
    const char *name = self->settings.name;
    fail(status,
         "%s: an earlier Ferrule wrote this bundle, and Python is needed to compile it again. Run "
         "`ferrule compile %s -o NEW.fpef` where Python works, and load that. %s",
         name, name, ferrule_error_message());
  } else if (status == FERRULE_ERROR_RUNTIME && self->files.has_other_precision) {
    fail(status,
         "%s: this bundle has another precision than %s, and Python is needed to compile it again. "
         "Leave out precision and FERRULE_PRECISION, or run `ferrule compile` with --precision "
         "where Python works. %s",
         self->settings.name, options->precision, ferrule_error_message());
  }
  files_close(&self->files);
  return status;
}

static ferrule_status open_model(model *self, const ferrule_load_options *options) {
  if (allows_plan_alone(options))
    TRY(files_open(&self->files, self->settings.name, allows_cache(options)));
  return start(self, options);
}

/* Takes over the data of `content`. */
static ferrule_status open_content(model *self, const ferrule_load_options *options,
                                   bytes content) {
  if (allows_plan_alone(options)) {
    TRY(files_adopt(&self->files, self->settings.name, content, allows_cache(options)));
  } else {
    self->files.original = content;
  }
  return start(self, options);
}

/* A model that is plain Python has no file. */
static ferrule_status read_for_ranks(const char *path, bytes *content) {
  if (!strncmp(path, "python:", strlen("python:"))) return FERRULE_OK;
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) {
    return fail(FERRULE_ERROR_FILE, "%s: cannot be opened (%s). Check the path.", path,
                strerror(errno));
  }
  *content = read_whole(file);
  close(file);
  if (content->data) return FERRULE_OK;
  return fail(FERRULE_ERROR_FILE, "%s: cannot be read. Pass a regular file that fits in memory.",
              path);
}

/* Succeeds on all ranks or on none. `status` is how this rank has fared so far. */
static ferrule_status open_on_ranks(model *self, const ferrule_load_options *options,
                                    ferrule_status status) {
  ranks group;
  TRY(ferrule_internal_ranks_open(*options->comm, &group));
  bytes content = {0};
  if (status == FERRULE_OK && !group.rank) status = read_for_ranks(self->settings.name, &content);
  status = ranks_share(group, "load", status, 0, &content);
  if (status == FERRULE_OK)
    return ranks_settle(group, "load", open_content(self, options, content));
  free((void *)content.data);
  return status;
}

/* Every rank sees the same FERRULE_SEED, but must not draw the same noise. */
static ferrule_status take_stream_of_rank(model *self, const int32_t *comm) {
  int64_t rank = launcher_rank();
  if (rank < 0 && comm) {
    ranks group;
    TRY(ferrule_internal_ranks_open(*comm, &group));
    rank = group.rank;
  }
  self->first_draw = rank > 0 ? rank % (INT64_MAX / DRAWS_PER_RANK) * DRAWS_PER_RANK : 0;
  return FERRULE_OK;
}

static ferrule_status check_request(const char *path, ferrule_load_options *options,
                                    load_words *words, const ferrule_model *result) {
  if (!path) return fail_null("path");
  if (!result) return fail_null("model");
  TRY(resolve(options, words));
  TRY(cache_check_settings());
  return profile_configure();
}

ferrule_status ferrule_model_load(const char *path, const ferrule_load_options *given,
                                  ferrule_model *result) {
  ferrule_load_options options = given ? *given : (ferrule_load_options){0};
  load_words words;
  ferrule_status status = check_request(path, &options, &words, result);
  int64_t seed;
  if (status == FERRULE_OK && !options.seed) status = seed_from_environment(&options.seed, &seed);
  profile_mark began = profile_now();
  model *self = NULL;
  if (status == FERRULE_OK) status = model_new(path, &options, &self);
  if (status == FERRULE_OK && options.seed == &seed)
    status = take_stream_of_rank(self, options.comm);
  if (status == FERRULE_OK) status = capture_configure(&self->captures);
  if (options.comm) {
    status = open_on_ranks(self, &options, status);
  } else if (status == FERRULE_OK) {
    status = open_model(self, &options);
  }
  if (status != FERRULE_OK) {
    object_release(self);
    return status;
  }
  if (profiling()) model_profile(self, began, "load", self->programs.forward);
  TRY(handle_store(self, &result->id));
  self->id = result->id;
  return FERRULE_OK;
}
