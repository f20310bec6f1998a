/* The simplest file that ferrule/_values/storage.py reads: a hash, and packed named arrays. */
#pragma once

#include "native/state.h"

typedef struct {
  const char *model; /* its name, for messages */
  const char *kind, *hash;
} packed_file;

/* Whole or not at all. NATIVE_NOT_COVERED if the path is a link, a pipe or a folder. */
ferrule_status packed_file_write(packed_file self, const char *path, const native_state *arrays);

/* NATIVE_NOT_COVERED unless it was written so. The runtime reads or refuses all else. */
ferrule_status packed_file_read(packed_file self, const char *path, native_state *arrays);

/* Writes any file of a model in that way: beside its target, which it then replaces. */
ferrule_status replace_file(const char *model, const char *path, const bytes *parts, int count);
