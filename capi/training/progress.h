/* All that a native trainer keeps between calls, and its form in a checkpoint.
 *
 * That form is named arrays, which ferrule/_training/native_progress.py reads and writes too:
 *
 *   setting/KEY                as in settings.h
 *   steps, updates             int64 scalars
 *   input/PLACE/KEY            of the last step: its dtype, its bytes if it is a scalar, its
 * extents step/NAME                  for each trained parameter, an int64 count of its updates
 *   pending/NAME               its gradient, if that awaits an update
 *   MOMENT/NAME                once it has had an update, each moment by torch's name for it
 *   weight/NAME                only in a file, for each parameter */
#pragma once

#include "native/state.h"

enum { MOST_MOMENTS = 3 };

typedef struct {
  ferrule_array fresh; /* the gradient of the present call, on one axis; its key is the name */
  void *pending, *moments[MOST_MOMENTS];
  void *unshared; /* from this rank's calls of `backward`, if there are other ranks */
  bool is_trained, is_fresh, is_pending, is_unshared;
  int64_t updates;
} parameter;

typedef struct {
  native_state settings, inputs;
  /* For each parameter, its dtype, its count of elements and whether it is trained by default. */
  native_state description;
  parameter *parameters;
  int32_t count;
  int64_t steps, updates;
} progress;

/* Takes the packed description, once `settings` is filled. NATIVE_NOT_COVERED if that names a
 * parameter that is not there. */
ferrule_status progress_begin(progress *self, bytes description);
void progress_drop_parameters(progress *self);
void progress_clear(progress *self);

/* The names of the optimiser's moments. Returns how many. */
int progress_moments(const native_state *settings, const char *names[MOST_MOMENTS]);

size_t parameter_bytes(const parameter *of);

/* Gives `*memory` room for the parameter's elements, as zeros, unless it has some. */
ferrule_status parameter_reserve(const parameter *self, void **memory);

/* Adds its entries to `saved`. */
ferrule_status progress_write(const progress *self, native_state *saved);

/* Takes all or, with NATIVE_NOT_COVERED if they are another trainer's, nothing. */
ferrule_status progress_read(progress *self, const native_state *saved);

/* The entry "KIND/NAME". */
const ferrule_array *saved_entry(const native_state *saved, const char *kind, const char *name);
ferrule_status save_entry(native_state *saved, const char *kind, const ferrule_array *value);
