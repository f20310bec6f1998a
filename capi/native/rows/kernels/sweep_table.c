/* The kernels of regions, compiled for each instruction set and real kind, as TABLE_NAME. */
#include "sweep_compute.h"
#include "sweep_move.h"
#include "sweep_pieces.h"
#include "sweep_tiles.h"

const sweep_kernels TABLE_NAME = {
    .dense = sweep_dense,
    .sums = sweep_sums,
    .map = sweep_map,
    .gather = sweep_gather,
    .store = sweep_store,
    .scatter = sweep_scatter,
    .chosen = sweep_chosen,
    .tiles = sweep_tiles,
    .pieces = sweep_pieces,
    .save = sweep_save,
    .restore = sweep_restore,
    .prepare = prepare_lines,
    .add_row = add_row,
};
