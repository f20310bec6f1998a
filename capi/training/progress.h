/* All that a native trainer keeps between calls, and its form in a checkpoint.
 *
 * That form is named arrays, which ferrule/_training/native_progress.py reads and writes too:
 *
 *   setting/KEY                as in settings.h
 *   steps, updates             int64 scalars
 *   stream                     as in twister.h
 *   input/PLACE/KEY            of the last step: its dtype, a scalar's bytes, and its extents
 *   step/NAME                  for each trained parameter, an int64 count of its updates
 *   pending/NAME               its gradient, if that awaits an update
 *   MOMENT/NAME                once it has had an update, each moment by torch's name for it
 *
 * A file also has "weight/NAME" for each parameter, and the slots and statistics of changes.h. */
#pragma once

#include "native/state.h"
#include "native/workspace.h"
#include "twister.h"

#define STREAM_KEY "stream"

enum { MOST_MOMENTS = 3 };

/* The kinds of array that have the elements of all trained parameters, one after the other. */
enum {
  FRESH,    /* the gradient of the present call */
  PIECE,    /* that of one piece of its batch */
  PENDING,  /* that which awaits an update */
  UNSHARED, /* that from this rank's calls of `backward`, if there are other ranks */
  FIRST_MOMENT,
  ARRAY_KINDS = FIRST_MOMENT + MOST_MOMENTS
};

typedef struct {
  ferrule_array fresh; /* its part of that array; its key is the name */
  size_t offset;       /* of its parts, in bytes */
  void *weight;        /* in the store, during an update */
  bool is_trained, is_fresh, is_pending, is_unshared;
  int64_t updates;
} parameter;

typedef struct {
  native_state settings, inputs;
  /* For each parameter, its dtype, its count of elements and whether it is trained by default. */
  native_state description;
  parameter *parameters;
  int32_t count;
  char *arrays[ARRAY_KINDS]; /* NULL until needed */
  size_t array_bytes;
  int64_t steps, updates;
  twister stream;
  char *loss_name; /* by which the compiler knows a loss from a file, or NULL */

  /* For the present call. */
  native_state changes;
  ferrule_array *learned; /* with room for each entry of the description */
  int32_t learned_count;
  bool *used; /* for each parameter */
  buffer noise;

  /* For the optimiser. */
  char *block;
  workspace scratch;
  const void *rehearsed; /* the program for which that is large enough */
} progress;

/* Takes the packed description, once `settings` is filled. NATIVE_NOT_COVERED if that names a
 * parameter that is not there. */
ferrule_status progress_begin(progress *self, bytes description);
void progress_drop_parameters(progress *self);
void progress_clear(progress *self);

/* The names of the optimiser's moments. Returns how many. */
int progress_moments(const native_state *settings, const char *names[MOST_MOMENTS]);

size_t parameter_bytes(const parameter *of);

/* Makes that array, as zeros, unless it is there. */
ferrule_status progress_reserve(progress *self, int kind);

/* A parameter's part of such an array, under its name. */
static inline ferrule_array part_of(const progress *self, int kind, const parameter *of) {
  ferrule_array part = of->fresh;
  part.data = self->arrays[kind] + of->offset;
  return part;
}

/* Adds its part of such an array to its fresh gradient. */
void parameter_add(const progress *self, int kind, const parameter *of);

/* Adds its entries to `saved`. */
ferrule_status progress_write(const progress *self, native_state *saved);

/* Takes all or, with NATIVE_NOT_COVERED if they are another trainer's, nothing. The first only
 * says which, and makes room. */
ferrule_status progress_try(progress *self, const native_state *saved);
ferrule_status progress_read(progress *self, const native_state *saved);

/* The entry "KIND/NAME". */
const ferrule_array *saved_entry(const native_state *saved, const char *kind, const char *name);
