/* Reads the .fpef bundles that `ferrule compile` writes, with no Python. See docs/bundles.md. */
#pragma once

#include "base/bytes.h"
#include "native.h"

typedef struct bundle bundle;

/* Whether a file that starts with these bytes, or this open file, is meant as a bundle. */
bool bundle_is_marked(bytes head);
bool bundle_is_file(int file);

/* These check the framing, checksums and version. They take over the file or the content, also on
 * failure; the content comes from `allocate_with_margin`. `path` is for messages.
 *
 * A large file stays open, and only its small blobs are held. One that is `shared` is mapped, so
 * that all processes on a machine run the same copy of its plans. */
ferrule_status bundle_open(const char *path, int file, bool shared, bundle **result);
ferrule_status bundle_adopt(const char *path, bytes content, bundle **result);

/* After its plans. `self` may be NULL. */
void bundle_close(bundle *self);

/* The payload of the blob named `prefix` followed by `name`, which is no plan. `self` may be NULL.
 */
bool bundle_find(const bundle *self, const char *prefix, const char *name, bytes *payload);

/* The plan of the derivative `name`, or with "" the model's own. `*plan` is NULL if it has none. */
ferrule_status bundle_open_plan(const bundle *self, const char *name, native_plan **plan);

/* A copy of the whole file as it was opened, which the caller frees. */
ferrule_status bundle_copy(const bundle *self, bytes *content);

/* As ferrule_model_metadata. */
ferrule_status bundle_metadata(const bundle *self, const char *key, const char **text,
                               int64_t *size);
