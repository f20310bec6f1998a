#include "capture.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bad_values.h"
#include "base/error.h"
#include "base/options.h"
#include "base/threads.h"
#include "base/writing.h"
#include "npz.h"

enum { MOST_FILES = 5, MOST_GAPS = 64 };

struct capture_folder {
  char path[PATH_MAX];
  atomic_int files_left;
  capture_folder *next;
};

struct capture {
  const model *subject;
  const char *call;
  bool reversed;
  int32_t count, positions;
  uint64_t gaps;          /* a bit for each position that holds None */
  ferrule_array inputs[]; /* in the model's axis order; each owns its data and its key */
};

/* ---- The folder ---- */

/* `path` ends in a slash. */
static bool make_folders(char *path) {
  for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
    *slash = '\0';
    bool exists = mkdir(path, 0700) == 0 || errno == EEXIST || access(path, F_OK) == 0;
    *slash = '/';
    if (!exists) return false;
  }
  return access(path, W_OK | X_OK) == 0;
}

/* The path is made absolute, as the host may change directory. */
static ferrule_status resolve_folder(char *setting, char path[PATH_MAX]) {
  strcat(setting, "/");
  if (make_folders(setting) && realpath(setting, path)) return FERRULE_OK;
  return fail(FERRULE_ERROR_FILE, "%s cannot be written to (%s). Correct FERRULE_CAPTURE.", setting,
              strerror(errno));
}

ferrule_status capture_configure(capture_folder **folder) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static capture_folder *known;
  char setting[PATH_MAX], path[PATH_MAX];
  *folder = NULL;
  if (!text_from_environment("FERRULE_CAPTURE", setting, sizeof setting - 1)) return FERRULE_OK;
  if (strcmp(setting, "0") == 0) return FERRULE_OK;
  TRY(resolve_folder(setting, path));
  pthread_mutex_lock(&lock);
  capture_folder *found = known;
  while (found && strcmp(found->path, path) != 0) found = found->next;
  if (!found && (found = malloc(sizeof *found))) {
    strcpy(found->path, path);
    atomic_init(&found->files_left, MOST_FILES);
    found->next = known;
    known = found;
  }
  pthread_mutex_unlock(&lock);
  *folder = found;
  return found ? FERRULE_OK : fail_memory();
}

/* ---- Before the call ---- */

static void discard(capture *self) {
  for (int32_t index = 0; index < self->count; index++) {
    free(self->inputs[index].data);
    free((char *)self->inputs[index].key);
  }
  free(self);
}

static capture *start(const model *subject, const char *call, int32_t count, bool reversed) {
  if (count < 0 || subject->captures->files_left <= 0) return NULL;
  capture *self = malloc(sizeof *self + (size_t)count * sizeof *self->inputs);
  if (self) *self = (capture){.subject = subject, .call = call, .reversed = reversed};
  return self;
}

static bool is_readable(const ferrule_array *array) {
  return array->device_type == FERRULE_CPU && array_validate(array, "input", 0) == FERRULE_OK;
}

static bool keep(capture *self, const ferrule_array *given, const char *key) {
  if (!is_readable(given)) return false;
  ferrule_array source = *given;
  for (int32_t axis = 0; self->reversed && axis < given->rank; axis++) {
    source.shape[axis] = given->shape[given->rank - 1 - axis];
    source.strides[axis] = given->strides[given->rank - 1 - axis];
  }
  char position[16];
  if (!key || !*key) snprintf(position, sizeof position, "arr_%d", self->positions++);
  ferrule_array *copy = &self->inputs[self->count++];
  *copy = source;
  copy->key = strdup(key && *key ? key : position);
  copy->data = malloc((size_t)array_elements(copy) * dtype_size(copy->dtype) + 1);
  if (!copy->key || !copy->data) return false;
  array_set_contiguous(copy);
  array_copy(copy, &source);
  return true;
}

static bool keep_none(capture *self) {
  if (self->positions >= MOST_GAPS) return false;
  self->gaps |= UINT64_C(1) << self->positions++;
  return true;
}

capture *capture_arrays(const model *subject, const char *call, const ferrule_array *inputs,
                        int32_t count) {
  capture *self = inputs || !count ? start(subject, call, count, subject->settings.reversed) : NULL;
  for (int32_t index = 0; self && index < count; index++) {
    if (!keep(self, &inputs[index], inputs[index].key)) discard(self), self = NULL;
  }
  return self;
}

capture *capture_tensors(const model *subject, const char *call, const dict *inputs) {
  capture *self = start(subject, call, inputs->size, false);
  for (int32_t index = 0; self && index < inputs->size; index++) {
    const tensor *input = inputs->entries[index].tensor;
    bool kept = input ? keep(self, &input->array, inputs->entries[index].key) : keep_none(self);
    if (!kept) discard(self), self = NULL;
  }
  return self;
}

/* ---- After it ---- */

static bool write_file(const capture *self, const char *path, const char *cause) {
  char *notes;
  if (asprintf(&notes, "ferrule capture 1\nmodel: %s\ncall: %s\naxes: %s\nnone: %#llx\ncause: %s",
               self->subject->settings.name, self->call, self->reversed ? "reversed" : "same",
               (unsigned long long)self->gaps, cause) < 0) {
    return false;
  }
  FILE *file = file_create(path, 0600, NULL);
  bool written = file && npz_write(file, self->inputs, self->count, notes);
  free(notes);
  return file && !fclose(file) && written;
}

/* Takes the first free number, so that runs which share a folder keep each other's files. */
static bool publish(const char *partial, const char *stem, char path[PATH_MAX]) {
  for (int number = 1; snprintf(path, PATH_MAX, "%s.%d.npz", stem, number) < PATH_MAX; number++) {
    if (link(partial, path) == 0) return true;
    bool lacks_links = errno != EEXIST;
    if (lacks_links && access(path, F_OK) != 0) return rename(partial, path) == 0;
  }
  return false;
}

static bool save(const capture *self, const char *cause, char path[PATH_MAX]) {
  const char *name = self->subject->settings.name, *slash = strrchr(name, '/');
  if (slash) name = slash + 1;
  int length = (int)strcspn(name, ".:");
  char rank[24] = "", *stem = NULL, *partial = NULL;
  if (launcher_rank() >= 0) snprintf(rank, sizeof rank, ".rank%d", launcher_rank());
  if (asprintf(&stem, "%s/%.*s%s", self->subject->captures->path, length ? length : 5,
               length ? name : "model", rank) < 0) {
    return false;
  }
  bool saved = false;
  if (asprintf(&partial, "%s.%d.%p.partial", stem, getpid(), (const void *)self) >= 0) {
    saved = write_file(self, partial, cause) && publish(partial, stem, path);
    int error = errno;
    unlink(partial);
    free(partial);
    errno = error;
  }
  free(stem);
  return saved;
}

static void finish(capture *self, ferrule_status status, bool is_finite) {
  bool wanted = status != FERRULE_OK || !is_finite;
  if (wanted && atomic_fetch_sub(&self->subject->captures->files_left, 1) > 0) {
    char path[PATH_MAX];
    const char *message = ferrule_error_message();
    bool saved = save(self, status ? message : "a result is not finite", path);
    if (status && saved) fail(status, "%s The inputs are in %s.", message, path);
    if (status && !saved) {
      fail(status, "%s The inputs could not be captured (%s).", message, strerror(errno));
    }
  }
  discard(self);
}

static bool looks_finite(const ferrule_array *result) {
  return result->device_type != FERRULE_CPU || array_is_finite(result);
}

void capture_end(capture *self, ferrule_status status, const ferrule_array *results,
                 int32_t count) {
  bool is_finite = true;
  for (int32_t index = 0; status == FERRULE_OK && index < count; index++) {
    is_finite = is_finite && looks_finite(&results[index]);
  }
  finish(self, status, is_finite);
}

void capture_end_tensors(capture *self, ferrule_status status, const dict *results) {
  bool is_finite = true;
  for (int32_t index = 0; status == FERRULE_OK && index < results->size; index++) {
    is_finite = is_finite && looks_finite(&((tensor *)results->entries[index].tensor)->array);
  }
  finish(self, status, is_finite);
}
