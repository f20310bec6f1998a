/* For matrices side by side. Compiled for each instruction set and real kind, as TABLE_NAME. */
#define ABREAST
#include "matrix_steps.h"

const matrix_kernels TABLE_NAME = {TOGETHER, run, scratch_bytes};
