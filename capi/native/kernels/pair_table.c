/* The products that round their factors to bfloat16, compiled for AVX-512 BF16. */
#define PAIRED 1

#include "rounding.h"
#include "rows/kernels/dense.h"
#include "tensors/kernels/contract.h"
#include "tensors/kernels/conv.h"

const rounding_kernels rounding_avx512 = {dense_rows, dense_block, contract_run, conv_run};
