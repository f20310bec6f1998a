#include "export.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/error.h"
#include "base/sha256.h"
#include "model/packed_file.h"
#include "progress.h"

enum { START, SIZE, OWN_CHECKSUM, LISTED_CHECKSUM, FACTS_OF_A_MEMBER };

typedef struct {
  model *subject;
  bytes copy; /* of its bundle */
  native_state places;
} exporter;

/* It has no data if there is no such blob. */
static bytes payload(const exporter *self, const char *prefix, const char *name) {
  const bundle *file = self->subject->files.own;
  const bundle_blob *blob = bundle_blob_named(file, prefix, name);
  return blob ? bundle_payload_in(self->copy, blob) : (bytes){0};
}

static bool holds(bytes whole, int64_t start, int64_t size) {
  return start >= 0 && size >= 0 && (size_t)start <= whole.size &&
         (size_t)size <= whole.size - (size_t)start;
}

static ferrule_status write_into(bytes whole, int64_t start, const void *data, size_t size) {
  if (!whole.data || !holds(whole, start, (int64_t)size)) return NATIVE_NOT_COVERED;
  memcpy((unsigned char *)whole.data + start, data, size);
  return FERRULE_OK;
}

/* A weight's own blob refers to those bytes. */
static ferrule_status write_weights(const exporter *self, bytes original) {
  const native_state *learned = &self->subject->own_weights;
  for (int32_t index = 0; index < learned->count; index++) {
    const ferrule_array *weight = &learned->entries[index].array;
    const ferrule_array *place = saved_entry(&self->places, "weight", weight->key);
    const size_t size = (size_t)array_elements(weight) * dtype_size(weight->dtype);
    if (!size) continue;
    if (!place || place->dtype != FERRULE_INT64 || place->rank) return NATIVE_NOT_COVERED;
    TRY(write_into(original, *(const int64_t *)place->data, weight->data, size));
    const bytes attribute = payload(self, "ferrule.array/", weight->key); /* ends in its values */
    if (attribute.data)
      TRY(write_into(attribute, (int64_t)attribute.size - (int64_t)size, weight->data, size));
  }
  return FERRULE_OK;
}

static ferrule_status write_checksums(const exporter *self, bytes original) {
  for (int32_t index = 0; index < self->places.count; index++) {
    const ferrule_array *member = &self->places.entries[index].array;
    const int64_t *facts = member->data;
    if (!name_under(member->key, "member")) continue;
    if (member->dtype != FERRULE_INT64 || array_elements(member) != FACTS_OF_A_MEMBER ||
        !holds(original, facts[START], facts[SIZE])) {
      return NATIVE_NOT_COVERED;
    }
    const uint32_t sum = checksum(original.data + facts[START], (size_t)facts[SIZE]);
    TRY(write_into(original, facts[OWN_CHECKSUM], &sum, sizeof sum));
    TRY(write_into(original, facts[LISTED_CHECKSUM], &sum, sizeof sum));
  }
  return FERRULE_OK;
}

static ferrule_status write_forms(const exporter *self) {
  const bundle *file = self->subject->files.own;
  for (bundle_blob *blob = NULL; (blob = bundle_next(file, BLOB_FORM, blob));) {
    bytes present;
    TRY(store_read_form(&self->subject->store, blob->name + strlen(BLOB_FORM), &present));
    TRY(write_into(bundle_payload_in(self->copy, blob), 0, present.data, present.size));
  }
  return FERRULE_OK;
}

/* It is another model now, and must not find the former's entry in the cache. */
static ferrule_status write_identity(const exporter *self, bytes original) {
  const sha256_text hash = sha256_of(original.data, original.size);
  const bytes key = payload(self, BLOB_FACT, "key");
  char both[2 * sizeof hash];
  const int length = snprintf(both, sizeof both, "%s %.*s", hash.text,
                              key.size < sizeof hash ? (int)key.size : 0, (const char *)key.data);
  TRY(write_into(payload(self, BLOB_FACT, "hash"), 0, hash.text, sizeof hash - 1));
  return write_into(key, 0, sha256_of((void *)both, (size_t)length).text, sizeof hash - 1);
}

static ferrule_status rewrite(exporter *self) {
  model *subject = self->subject;
  bytes places;
  if (object_has_peer(subject) || subject->holds || !subject->files.is_all_open ||
      !bundle_find(subject->files.own, "ferrule.places", "", &places)) {
    return NATIVE_NOT_COVERED;
  }
  TRY(state_unpack(&self->places, places));
  TRY(bundle_copy(subject->files.own, &self->copy));
  const bytes original = payload(self, BLOB_MODEL, "");
  TRY(write_weights(self, original));
  TRY(write_checksums(self, original));
  TRY(write_forms(self));
  TRY(write_identity(self, original));
  bundle_seal(subject->files.own, self->copy);
  return FERRULE_OK;
}

ferrule_status export_bundle(model *subject, const char *path) {
  const char *suffix = strrchr(path, '.');
  if (!suffix || strcasecmp(suffix, ".fpef") != 0) return NATIVE_NOT_COVERED;
  exporter self = {.subject = subject};
  pthread_mutex_lock(&subject->attach_lock);
  ferrule_status status = rewrite(&self);
  pthread_mutex_unlock(&subject->attach_lock);
  if (status == FERRULE_OK) status = replace_file(subject->settings.name, path, &self.copy, 1);
  free((void *)self.copy.data);
  state_clear(&self.places);
  return status;
}
