/* The kernels for the steps of a region, on one block of rows. */
#pragma once

#include <stdbool.h>

#include "kernels.h"
#include "sweeps.h"

enum { MAX_BLOCK_ROWS = LINE_BYTES / sizeof(float) };

typedef struct {
  const char *data; /* the plan's data section */
  const bytes *forms;
  char *lines;
  /* Only the vectors that hold these rows are computed. Spare lanes repeat the last row. */
  int32_t rows;
} block;

typedef void compute_kernel(const sweep_step *step, const block *block);

/* Row r of the block is row `numbers[r]` of an array whose columns begin at `start`. */
typedef struct {
  char *start;
  ptrdiff_t stride;
  const int32_t *numbers;
} moved_rows;

typedef void move_kernel(const sweep_step *step, const block *block, const moved_rows *rows);

/* What a step that moves rows does in this block. */
typedef struct {
  uint32_t kind;
  moved_rows rows;
} bound_move;

/* For one instruction set and one real kind. */
struct sweep_kernels {
  compute_kernel *dense, *sums, *map;
  move_kernel *gather, *store, *scatter, *chosen;
  void (*tiles)(const sweep_step *step, const block *block, const bound_move *moves);
  /* Returns whether all rows lie in a piece. */
  bool (*pieces)(const sweep_step *step, const block *block);
  void (*save)(const sweep_step *step, const block *block, char *aside);
  void (*restore)(const sweep_step *step, const block *block, const char *aside);
  /* Sets the fixed lines. */
  void (*prepare)(char *lines);
  /* Adds a row of whole vectors to another. */
  void (*add_row)(char *to, const char *from, ptrdiff_t bytes);
};
