/* Elementwise steps and casts. */
#pragma once

#include "kernels/map.h"
#include "rows/row_kernels.h"

/* A map walks `lines` lines of `length` elements: rows of features, or features across a block. */
typedef struct {
  const char *start;
  ptrdiff_t line_stride;
  int constant_along_line;
} map_operand;

typedef struct {
  char *target;
  ptrdiff_t lines, length, target_stride;
  map_operand a, b, c;
} map_walk;

INLINE vec operand_vector(map_operand operand, ptrdiff_t line, ptrdiff_t i) {
  const char *start = operand.start + line * operand.line_stride;
  return operand.constant_along_line ? splat(load_real(start)) : load(start + i * SIZE);
}

#define DEFINE_WALK(name)                                                                  \
  static void walk_##name(const map_walk *shared) {                                        \
    const map_walk walk = *shared;                                                         \
    for (ptrdiff_t line = 0; line < walk.lines; line++) {                                  \
      for (ptrdiff_t i = 0; i < walk.length; i += LANES) {                                 \
        store(walk.target + line * walk.target_stride + i * SIZE,                          \
              map_##name(operand_vector(walk.a, line, i), operand_vector(walk.b, line, i), \
                         operand_vector(walk.c, line, i)));                                \
      }                                                                                    \
    }                                                                                      \
  }
REAL_MAPS(DEFINE_WALK)

static void run_map(uint32_t op, const map_walk *walk) {
#define WALK_ENTRY(name) walk_##name,
  static void (*const walks[])(const map_walk *) = {REAL_MAPS(WALK_ENTRY)};
  walks[op](walk);
}

INLINE map_operand operand_of_rows(plan_operand operand, const frame *frame) {
  int repeated = operand.flags & OPERAND_REPEATED;
  if (operand.flags & OPERAND_CONSTANT)
    return (map_operand){constant_in(frame, operand), 0, repeated};
  return (map_operand){frame->scratch + operand.offset, frame->row_bytes, repeated};
}

INLINE map_operand operand_of_block(plan_operand operand, const frame *frame) {
  ptrdiff_t stride = operand.flags & OPERAND_REPEATED ? 0 : SIZE;
  if (operand.flags & OPERAND_CONSTANT)
    return (map_operand){constant_in(frame, operand), stride, 1};
  return (map_operand){frame->scratch + operand.offset * frame->rows, stride * frame->rows, 0};
}

static void map_rows(const plan_step *step, const frame *frame) {
  run_map(step->op, &(map_walk){frame->scratch + step->target, frame->rows, step->count,
                                frame->row_bytes, operand_of_rows(step->a, frame),
                                operand_of_rows(step->b, frame), operand_of_rows(step->c, frame)});
}

static void map_block(const plan_step *step, const frame *frame) {
  run_map(step->op,
          &(map_walk){frame->scratch + step->target * frame->rows, step->count, frame->rows,
                      frame->rows * SIZE, operand_of_block(step->a, frame),
                      operand_of_block(step->b, frame), operand_of_block(step->c, frame)});
}

INLINE void cast_line(char *to, const char *from, ptrdiff_t count) {
  for (ptrdiff_t i = 0; i < count; i++) {
    other_real x;
    memcpy(&x, from + i * sizeof x, sizeof x);
    store_real(to + i * SIZE, (real)x);
  }
}

static void cast_rows(const plan_step *step, const frame *frame) {
  for (ptrdiff_t r = 0; r < frame->rows; r++) {
    char *row = frame->scratch + r * frame->row_bytes;
    cast_line(row + step->target, row + step->a.offset, step->count);
  }
}

static void cast_block(const plan_step *step, const frame *frame) {
  ptrdiff_t width = frame->rows;
  cast_line(frame->scratch + step->target * width, frame->scratch + step->a.offset * width,
            step->count * width);
}
