/* Reads the .fpef bundles that `ferrule compile` writes, with no Python. See docs/bundles.md. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "ferrule.h"

typedef struct {
  const unsigned char *data;
  size_t size;
} bytes;

/* Reads a bundle whole and checks it. For any other file, or one that cannot be opened, it succeeds
 * and leaves `*content` empty. The caller frees the data. */
ferrule_status bundle_read(const char *path, bytes *content);

/* Whether a file that starts with these bytes is meant as a bundle. */
bool bundle_is_marked(bytes head);

/* Checks the framing, checksums and version of a bundle in memory. */
ferrule_status bundle_check(const char *path, bytes content);

/* In a checked bundle, the payload of the opaque blob named `prefix` followed by `name`. */
bool bundle_find(bytes content, const char *prefix, const char *name, bytes *payload);

/* ferrule_model_metadata on a checked bundle. */
ferrule_status bundle_metadata(const char *path, bytes content, const char *key, const char **text,
                               int64_t *size);

/* CRC-32 as in zlib. */
uint32_t checksum(const unsigned char *data, size_t size);
