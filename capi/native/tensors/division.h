/* How a call is cut into chunks, so that scratch memory stays in cache and does not grow with the
 * batch or the grid, and how its threads share them. */
#pragma once

#include "program.h"

typedef struct {
  int cut;
  int64_t rows, chunk, chunks; /* of the results */
  int32_t step_threads, chunk_threads;
} division;

division divide_call(const tensor_call *call);
