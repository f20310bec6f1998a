/* For one matrix at a time. Compiled for each instruction set and real kind, as TABLE_NAME. */
#include "matrix_steps.h"

const matrix_kernels TABLE_NAME = {TOGETHER, run, scratch_bytes};
