/* The products that round their factors to bfloat16, which few CPUs can run. */
#pragma once

#include "rows/row_kernels.h"
#include "tensors/jobs.h"

typedef struct {
  step_kernel *dense_on_rows, *dense_on_block;
  job_kernel *contract, *conv;
} rounding_kernels;
