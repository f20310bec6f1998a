/* Compiled for each instruction set and real kind, as TABLE_NAME. */
#include "fourier.h"
#include "sampling.h"

const field_kernels TABLE_NAME = {LANES, fourier_run, sample_run, deposit_run};
