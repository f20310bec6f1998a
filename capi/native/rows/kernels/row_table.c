/* The kernels of the rows back end, compiled for each instruction set and real kind, as TABLE_NAME.
 */
#include "copy.h"
#include "dense.h"
#include "elementwise.h"
#include "reduce.h"

enum { SAME = BY_KIND(0, 1), OTHER = BY_KIND(1, 0) };

const row_kernels TABLE_NAME = {
    .on_rows = {[STEP_DENSE] = dense_rows,
                [STEP_MAP] = map_rows,
                [STEP_REDUCE] = reduce_rows,
                [STEP_CAST] = cast_rows,
                [STEP_ROUNDED] = dense_rows},
    .on_block = {[STEP_DENSE] = dense_block,
                 [STEP_MAP] = map_block,
                 [STEP_REDUCE] = reduce_block,
                 [STEP_CAST] = cast_block,
                 [STEP_ROUNDED] = dense_block},
    .load = {[SAME] = {load_same_sheet, load_same_line},
             [OTHER] = {load_other_sheet, load_other_line}},
    .store = {[SAME] = {store_same_sheet, store_same_line},
              [OTHER] = {store_other_sheet, store_other_line}},
};
