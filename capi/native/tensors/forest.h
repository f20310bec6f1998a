/* The sum of many decision trees, which ferrule/_native/ir/definitions/forests.py describes. */
#pragma once

#include "jobs.h"

enum {
  FOREST_ROWS = 128, /* in a task */
  BLOCK_LEVELS = 4,
  BLOCK_WORDS = 1 << BLOCK_LEVELS, /* of 32 bits, as in a node of cuts */
  LINK = BLOCK_WORDS - 1,
  MOST_CUT_LEVELS = 11,
  LEAST_COLUMN_BITS = 5,
  LEAST_KEYS = 64
};

typedef union {
  float single;
  double wide;
} any_real;

typedef union {
  float singles[BLOCK_WORDS];
  double doubles[BLOCK_WORDS / 2];
  uint32_t words[BLOCK_WORDS];
} cut_node;

typedef struct {
  int64_t feature, is_missing_least;
} tree_column;

/* Scratch memory holds so many keys, and then as many values. */
static inline int64_t room_for_keys(int32_t column_bits) {
  return most_of(LEAST_KEYS, INT64_C(1) << column_bits);
}

typedef struct {
  const view *to, *x, *columns, *cuts, *blocks, *leaves;
  int64_t trees, cut_levels;
  int32_t column_bits;
} forest_job;
