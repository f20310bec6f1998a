/* The files that let a model start and run with no Python: its bundle, and its entry in the cache.
 */
#pragma once

#include "base/options.h"
#include "bundle.h"

typedef struct {
  bundle *own;    /* the model's file, if that is a bundle with plans of today's format */
  bytes original; /* otherwise its content, if that has been read */
  bundle *entry;
  option_word
      precision; /* that their plans must have; empty for that of a bundle, whatever it is */
  bool is_old_bundle, has_other_precision;
  bool may_have_entry; /* `own` may, which is looked for only once a plan is missing */
  bool are_outdated;   /* their plans are not for the model as it is now */
  bool is_all_open;    /* the store has the plans, weights and packers of `own` */
} model_files;

/* A file that is neither a bundle nor in the cache leaves them empty, and is no error. The second
 * takes over the data of `content`, and keeps it as the original. */
ferrule_status files_open(model_files *self, const char *path, bool may_be_cached);
ferrule_status files_adopt(model_files *self, const char *path, bytes content, bool may_be_cached);
void files_close(model_files *self);

/* The one that has the model's facts, or NULL. */
static inline bundle *files_main(const model_files *self) {
  return self->own ? self->own : self->entry;
}

/* As ferrule_model_metadata, or NATIVE_NOT_COVERED if only the original model can answer. */
ferrule_status files_metadata(const model_files *self, const char *key, const char **text,
                              int64_t *size);

/* Whether that one has the fact, and it is not empty. */
bool files_have_fact(const model_files *self, const char *key);

/* Opens the entry with the plans that calls have added to a bundle, if it has not been tried. */
void files_find_additions(model_files *self, const char *path);
