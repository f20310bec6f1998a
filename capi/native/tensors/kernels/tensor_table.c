/* The tensor kernels. They are compiled for each instruction set and real kind, as TABLE_NAME. */
#include "contract.h"
#include "conv.h"
#include "fused.h"
#include "planes.h"

const tensor_kernels TABLE_NAME = {
    .lanes = LANES,
    .reduce_length = REDUCE_VECTORS * LANES,
    .planes = {{plane_0_0, plane_0_1}, {plane_1_0, plane_1_1}},
    .function_for = function_for,
    .map = map_run,
    .reduce = reduce_run,
    .contract = contract_run,
    .conv = conv_run,
};
