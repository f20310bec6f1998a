/* The binding to the MPI library that the host has started. for_python.h has most of it. */
#pragma once

#include <stdbool.h>

#include "for_python.h"

typedef ferrule_internal_ranks ranks;

/* Gives them a communicator of their own, which outlives the host's. It is collective. */
ferrule_status ranks_duplicate(ranks *self);
void ranks_free(ranks self);

static inline ferrule_status ranks_sum(ranks self, void *data, int64_t count, int32_t dtype) {
  return ferrule_internal_ranks_reduce(self, data, count, dtype, "sum", FERRULE_INTERNAL_ALL_RANKS);
}
