/* How a call is cut into chunks, so that scratch memory stays in cache and does not grow with the
 * batch or the grid, and how its threads share them. */
#pragma once

#include "stage.h"

typedef struct {
  int cut;
  int64_t rows, chunk, chunks; /* of the results */
  int32_t step_threads, chunk_threads;
} division;

/* `threads` is for threads_for_call. */
division divide_call(const stage_header *header, const int64_t *sizes, int32_t threads);
