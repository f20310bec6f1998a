/* The kernels of maps and reductions. They are compiled for each instruction set and real kind, as
 * TABLE_NAME. */
#include "fused.h"

const map_kernels TABLE_NAME = {
    .reduce_length = STRIP_LENGTH,
    .chain_length = CHAIN_LENGTH,
    .function_for = function_for,
    .map = map_run,
    .lone_map = lone_map_run,
    .reduce = reduce_run,
};
