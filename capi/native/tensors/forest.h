/* The sum of many decision trees, which ferrule/_native/ir/definitions/forests.py describes. */
#pragma once

#include "jobs.h"

enum {
  FOREST_ROWS = 128, /* in a task */
  BLOCK_LEVELS = 4,
  BLOCK_TESTS = (1 << BLOCK_LEVELS) - 1,
  NODE_CUTS = 8,
  MOST_CUT_LEVELS = 11,
  LEAST_COLUMN_BITS = 5,
  LEAST_KEYS = 64 /* that the scratch memory has room for */
};

typedef struct {
  uint32_t tests[BLOCK_TESTS], link;
} tree_block;

typedef struct {
  int64_t feature, is_missing_least, root, levels;
} tree_column;

typedef struct {
  const view *to, *x, *columns, *cuts, *blocks, *leaves;
  int64_t trees;
  int32_t column_bits;
} forest_job;
