/* How a convolution is cut into tiles, and the copies to a tile's patch and from its sums. */
#pragma once

#include "jobs.h"

typedef struct {
  int64_t group, starts[CONV_AXES], extents[CONV_AXES];
  ptrdiff_t flat_length; /* from its first cell to its last, in the patch */
} conv_tile;

/* Completes a job whose views, axes' shapes and counts of channels are set. Returns the bytes of
 * scratch memory that it needs, or 0 if that is absurd. */
size_t plan_patches(conv_job *job);

/* Where in a patch each term of the first cell lies, in bytes. */
void list_shifts(const conv_job *job, ptrdiff_t *shifts);

/* `index` counts through the groups of each tile. */
void find_tile(const conv_job *job, int64_t index, conv_tile *tile);

void fill_patch(const conv_job *job, const conv_tile *tile, char *patch);

/* Writes `count` of the group's outputs through the activation. `slope` is a vector. */
void deliver_sums(const conv_job *job, const conv_tile *tile, int64_t output, int64_t count,
                  char *sums, char *slope, ptrdiff_t vector_bytes);
