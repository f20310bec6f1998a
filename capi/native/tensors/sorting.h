/* The sort step. Lines that are short or many go side by side in vectors: kernels/ranking.h. */
#pragma once

#include "jobs.h"

/* For any line, by the digits of its keys. A task is a line. */
job_kernel radix_sort_run;

static inline size_t radix_sort_scratch_bytes(int64_t length) {
  return 4 * sizeof(int64_t) * length;
}
