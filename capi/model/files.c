#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/sha256.h"
#include "cache.h"
#include "native/native.h"

/* Says whether it has taken over the data of `content`. */
static bool find_entry(model_files *self, const char *path, bytes content, bool may_be_cached) {
  if (content.data && may_be_cached && cache_is_on())
    self->entry =
        cache_find(path, sha256_of(content.data, content.size).text, self->precision.text);
  if (self->entry) self->original = content;
  return self->entry;
}

static option_word precision_of(bundle *file) {
  option_word word = {""};
  bytes fact;
  if (!bundle_find(file, BLOB_FACT, "precision", &fact) || fact.size >= sizeof word.text)
    return word_from("model");
  memcpy(word.text, fact.data, fact.size);
  return word;
}

/* A bundle with older plans, or with another precision, is like any other file of a model, which is
 * compiled into the cache. */
static ferrule_status take_bundle(model_files *self, const char *path, bundle *opened,
                                  bool may_be_cached) {
  self->is_old_bundle = bundle_is_old(opened);
  const option_word own = precision_of(opened);
  if (!*self->precision.text) self->precision = own;
  self->has_other_precision = strcmp(self->precision.text, own.text) != 0;
  if (!self->is_old_bundle && !self->has_other_precision) {
    self->own = opened;
    self->may_have_entry = may_be_cached;
    return FERRULE_OK;
  }
  bytes content;
  const ferrule_status status = bundle_copy(opened, &content);
  bundle_close(opened);
  if (status == FERRULE_OK && !find_entry(self, path, content, may_be_cached))
    self->original = content;
  return status;
}

ferrule_status files_open(model_files *self, const char *path, bool may_be_cached) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0 && (errno == EMFILE || errno == ENFILE)) {
    return fail(FERRULE_ERROR_FILE,
                "%s: cannot be opened (%s). Close other files, or raise `ulimit -n`.", path,
                strerror(errno));
  }
  if (file < 0) return FERRULE_OK;
  if (bundle_is_file(file)) {
    bundle *opened;
    TRY(bundle_open(path, file, weights_are_shared(), &opened));
    return take_bundle(self, path, opened, may_be_cached);
  }
  const bytes content = may_be_cached && cache_is_on() ? read_whole(file) : (bytes){0};
  close(file);
  if (!find_entry(self, path, content, may_be_cached)) free((void *)content.data);
  return FERRULE_OK;
}

ferrule_status files_adopt(model_files *self, const char *path, bytes content, bool may_be_cached) {
  if (!bundle_is_marked(content)) {
    if (!find_entry(self, path, content, may_be_cached)) self->original = content;
    return FERRULE_OK;
  }
  bundle *opened;
  TRY(bundle_adopt(path, content, &opened));
  return take_bundle(self, path, opened, may_be_cached);
}

void files_close(model_files *self) {
  bundle_close(self->own);
  bundle_close(self->entry);
  free((void *)self->original.data);
  *self = (model_files){0};
}

bool files_have_fact(const model_files *self, const char *key) {
  bytes value;
  return bundle_find(files_main(self), BLOB_FACT, key, &value) && value.size;
}

ferrule_status files_metadata(const model_files *self, const char *key, const char **text,
                              int64_t *size) {
  if (!files_main(self)) return NATIVE_NOT_COVERED;
  const ferrule_status status = bundle_metadata(files_main(self), key, text, size);
  return status == FERRULE_ERROR_KEY && files_have_fact(self, "omits") ? NATIVE_NOT_COVERED
                                                                       : status;
}

void files_find_additions(model_files *self, const char *path) {
  bytes key;
  sha256_text text = {""};
  if (self->may_have_entry && bundle_find(self->own, BLOB_FACT, "key", &key) &&
      key.size < sizeof text.text) {
    self->entry = cache_find(path, memcpy(text.text, key.data, key.size), self->precision.text);
    /* Its plans must agree with the bundle's on what is state, and not hold the file open. */
    if (self->entry && (!bundle_agrees(self->own, self->entry, BLOB_FACT, "state") ||
                        bundle_settle(self->entry) != FERRULE_OK)) {
      bundle_close(self->entry);
      self->entry = NULL;
    }
  }
  self->may_have_entry = false;
}
