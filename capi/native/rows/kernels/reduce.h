/* Steps that gather elements by a table of offsets, and combine them in the table's order. */
#pragma once

#include "kernels/map.h"
#include "rows/row_kernels.h"

INLINE vec combine(uint32_t op, vec a, vec b) {
  switch (op) {
    case REDUCE_SUM:
      return a + b;
    case REDUCE_PRODUCT:
      return a * b;
    case REDUCE_MAX:
      return map_maximum(a, b, b);
    default:
      return map_minimum(a, b, b);
  }
}

INLINE real combine_reals(uint32_t op, real a, real b) {
  switch (op) {
    case REDUCE_SUM:
      return a + b;
    case REDUCE_PRODUCT:
      return a * b;
    case REDUCE_MAX:
      return b > a || b != b ? b : a;
    default:
      return b < a || b != b ? b : a;
  }
}

static void reduce_rows(const plan_step *step, const frame *frame) {
  const uint32_t op = step->op, count = step->count, depth = step->depth;
  for (ptrdiff_t r = 0; r < frame->rows; r++) {
    char *row = frame->scratch + r * frame->row_bytes, *target = row + step->target;
    const uint32_t *offsets = (const uint32_t *)constant_in(frame, step->b);
    if (depth == 1) {
      _Pragma("GCC unroll 4") for (size_t i = 0; i < count; i++) {
        store_real(target + i * SIZE, load_real(row + offsets[i]));
      }
      continue;
    }
    for (uint32_t i = 0; i < count; i++, offsets += depth) {
      real total = load_real(row + offsets[0]);
      for (uint32_t k = 1; k < depth; k++) {
        total = combine_reals(op, total, load_real(row + offsets[k]));
      }
      store_real(target + i * SIZE, total);
    }
  }
}

static void reduce_block(const plan_step *step, const frame *frame) {
  const uint32_t op = step->op, count = step->count, depth = step->depth;
  const uint32_t *offsets = (const uint32_t *)constant_in(frame, step->b);
  const ptrdiff_t width = frame->rows;
  char *scratch = frame->scratch, *target = scratch + step->target * width;
  for (uint32_t i = 0; i < count; i++, offsets += depth) {
    for (ptrdiff_t r = 0; r < width; r += LANES, target += VECTOR_BYTES) {
      const char *rows = scratch + r * SIZE;
      vec total = load(rows + offsets[0] * width);
      for (uint32_t k = 1; k < depth; k++) {
        total = combine(op, total, load(rows + offsets[k] * width));
      }
      store(target, total);
    }
  }
}
