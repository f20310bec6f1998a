/* The kernels of the rows back end: its steps, and the copies to and from the caller's arrays.
 *
 * Scratch memory has two layouts, and both give the same bits:
 * - rows: each row has the plan's layout, and vectors run along features. For a few rows.
 * - block: each element of the plan's layout becomes `width` elements, one from each row, and
 *   vectors run across rows, so that no lane is wasted however narrow a layer is.
 */
#pragma once

#include "kernels.h"
#include "steps.h"

enum {
  BLOCK_VECTORS = 3, /* the width of a dense step's register tile */
  FEW_ROWS = 4       /* the most rows in the rows layout */
};

/* The rows or the block that a step works on. Rows may be read and written up to a vector beyond
 * the end of a step's elements. */
typedef struct {
  const bytes *forms;
  char *scratch;
  ptrdiff_t row_bytes;
  ptrdiff_t rows; /* in a block, its width: a whole number of vectors */
} frame;

static inline const char *constant_in(const frame *frame, plan_operand operand) {
  return constant_at(frame->forms, constant_of(operand));
}

typedef void step_kernel(const plan_step *step, const frame *frame);

/* Two axes of a caller's array. Strides are in bytes, and nothing need be aligned. */
typedef struct {
  char *data;
  ptrdiff_t rows, row_stride;
  ptrdiff_t count, stride;
} sheet;

/* Copies between a caller's array and scratch memory, where element i of row r is at
 * i * width + r. */
typedef void sheet_kernel(char *scratch, ptrdiff_t width, const sheet *sheet);

/* The same for one row in the rows layout. */
typedef void line_kernel(char *scratch, char *data, ptrdiff_t count, ptrdiff_t stride);

typedef struct {
  sheet_kernel *sheet;
  line_kernel *line;
} copy_kernels;

/* For one instruction set and one real kind. */
struct row_kernels {
  step_kernel *on_rows[STEP_KINDS], *on_block[STEP_KINDS];
  copy_kernels load[2], store[2]; /* by the caller's kind */
};
