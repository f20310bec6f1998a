/* How a convolution is cut into tiles, and the copies to a tile's patch and from its sums. */
#pragma once

#include "jobs.h"

typedef struct {
  char *y;       /* its first cell of its first output */
  const char *x; /* its first cell of its first channel, if that is read in place */
  int64_t group, first_output, outputs, starts[CONV_AXES], extents[CONV_AXES];
  ptrdiff_t flat_length; /* from its first cell to its last, in the patch */
} conv_tile;

/* One axis of a phase of the patch. The cells that are not inside the input are padding. */
typedef struct {
  int64_t count, first, inside;
  ptrdiff_t step; /* in x */
} patch_side;

typedef struct {
  const char *first_inside;
  patch_side sides[CONV_AXES];
} patch_box;

/* Completes a job whose views, axes' shapes and counts of channels are set. Returns the bytes of
 * scratch memory that it needs, or 0 if that is absurd. `ends` is room for a second job. */
size_t plan_patches(conv_job *job, conv_job *ends, int32_t lanes);

static inline int64_t own_tasks(const conv_job *job) {
  return job->tiles * job->groups * job->runs;
}

static inline size_t shifts_bytes(const conv_job *job) {
  return parts_of(job->patch_channels * job->taps * sizeof(ptrdiff_t), 64) * 64;
}

/* Where in a patch each term of the first cell lies, in bytes. */
void list_shifts(const conv_job *job, ptrdiff_t *shifts);

/* Tasks count through the runs of each group of each tile. */
void find_tile(const conv_job *job, int64_t task, conv_tile *tile);

/* Where the part of a task's input starts that the task before it did not read. It is only a guess.
 */
uintptr_t newest_input(const conv_job *job, int64_t task);

/* The inputs of one phase of a tile, from this channel of its group on. */
void find_box(const conv_job *job, const conv_tile *tile, int64_t channel, int64_t phase,
              patch_box *box);

/* Copies them whatever the strides of x are. Groups abreast clear their padding themselves. */
void move_to_patch(const conv_job *job, const patch_box *box, int64_t channels, char *phase);

/* Writes a tile of so many groups to `y`, from a vector for each cell. */
void deliver_lanes(const conv_job *job, const conv_tile *tile, int64_t groups, char *sums);

/* Writes `count` outputs to `y` through the activation. `slope` is a vector. */
void deliver_sums(const conv_job *job, const conv_tile *tile, char *y, int64_t count, char *sums,
                  char *slope, ptrdiff_t vector_bytes);
