/* The ranks' batches as one, on rank 0. */
#pragma once

#include "batch.h"
#include "team.h"

typedef struct {
  batch whole; /* in the caller's axis order */
  ferrule_array *arrays;
  native_state values, *parts;
  int32_t part_count;
} joined_batch;

/* It is collective. What does not fit together is left to torch, which says why. The caller clears
 * `*self`, which is all zeros before, also on failure. */
ferrule_status joining_gather(team *ranks, batch own, bool reversed, joined_batch *self);
void joining_clear(joined_batch *self);
