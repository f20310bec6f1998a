/* Reads bundles and entries of the cache, with no Python. See docs/internals/fpef.md. */
#pragma once

#include "base/bytes.h"
#include "ferrule.h"

/* How the names of blobs start. Those of the first five kinds may be large, and are read on demand.
 */
#define BLOB_MODEL "model"
#define BLOB_PLAN "ferrule.plan/"
#define BLOB_FORM "ferrule.form/"
#define BLOB_PACKER "ferrule.packer/"
#define BLOB_WEIGHT "ferrule.weight/"
#define BLOB_FACT "ferrule.fact/"

typedef struct bundle bundle;

typedef struct {
  char *name;
  bool is_used; /* for the caller to set */
} bundle_blob;

/* Whether a file that starts with these bytes, or this open file, is meant as a bundle. */
bool bundle_is_marked(bytes head);
bool bundle_is_file(int file);

/* These check the framing and the version. They take over the file or the content, also on failure;
 * the content comes from `allocate_with_margin`. `path` is for messages.
 *
 * Of a large file only the small blobs are held. If it is `shared`, the others are used where they
 * lie, so that all processes on a machine run the same copy. */
ferrule_status bundle_open(const char *path, int file, bool shared, bundle **result);
ferrule_status bundle_adopt(const char *path, bytes content, bundle **result);

/* Once what is needed at first has been read: checks all the rest, and closes the file. */
ferrule_status bundle_settle(bundle *self);

/* After all that uses it in place. Here and in the next four, `self` may be NULL. */
void bundle_close(bundle *self);

/* The next blob after `last`, or the first after NULL, whose name starts with `prefix`. */
bundle_blob *bundle_next(const bundle *self, const char *prefix, const bundle_blob *last);

/* The blob named `prefix` followed by `name`, or NULL. */
const bundle_blob *bundle_blob_named(const bundle *self, const char *prefix, const char *name);

/* The payload of such a blob that is small. */
bool bundle_find(const bundle *self, const char *prefix, const char *name, bytes *payload);

/* Whether both have that small blob, with one payload. */
bool bundle_agrees(const bundle *self, const bundle *other, const char *prefix, const char *name);

/* Its plans are of a format that is no longer read. */
bool bundle_is_old(const bundle *self);

/* A blob's size and, if it can be used where it lies, its data, with the alignment and margin of
 * `allocate_with_margin`. After `bundle_allow_writes` this process may change its copy. */
bytes bundle_in_place(const bundle *self, const bundle_blob *blob);
ferrule_status bundle_allow_writes(bundle *self);

/* Copies the whole payload, and checks it. */
ferrule_status bundle_read(bundle *self, const bundle_blob *blob, void *data);

/* A copy of the whole file as it was opened, which the caller frees. */
ferrule_status bundle_copy(const bundle *self, bytes *content);

/* Where such a copy has a blob's payload. After payloads have been changed there, the second gives
 * the copy its checksums. */
bytes bundle_payload_in(bytes copy, const bundle_blob *blob);
void bundle_seal(const bundle *self, bytes copy);

/* As ferrule_model_metadata. */
ferrule_status bundle_metadata(bundle *self, const char *key, const char **text, int64_t *size);
