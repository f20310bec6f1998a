/* Elementwise steps and casts. */
#pragma once

#include "functions.h"
#include "kernels.h"

#define MAP(name, result)                      \
  INLINE vec map_##name(vec a, vec b, vec c) { \
    (void)b, (void)c;                          \
    return result;                             \
  }

/* Truth values are the reals 1 and 0. */
#define TRUTH(comparison) choose(comparison, splat(1), splat(0))

INLINE vec over_one_plus_exp(vec numerator, vec x) { return numerator / (vector_exp(x) + 1); }

/* clang-format off */
MAP(add, a + b)
MAP(sub, a - b)
MAP(mul, a * b)
MAP(div, a / b)
MAP(maximum, choose(b == b, at_least(a, b), b))
MAP(minimum, choose(b == b, at_most(a, b), b))
MAP(less, TRUTH(a < b))
MAP(less_equal, TRUTH(a <= b))
MAP(equal, TRUTH(a == b))
MAP(not_equal, TRUTH(a != b))
MAP(multiply_add, multiply_add(a, b, c))
MAP(where, choose(a != 0, b, c))
MAP(neg, -a)
MAP(abs, magnitude(a))
MAP(sqrt, square_root(a))
MAP(floor, vector_floor(a))
MAP(round, vector_round(a))
MAP(exp, vector_exp(a))
MAP(expm1, vector_expm1(a))
MAP(log, vector_log(a))
MAP(log1p, vector_log1p(a))
MAP(sin, shifted_sine(a, 0))
MAP(cos, shifted_sine(a, 1))
MAP(tanh, vector_tanh(a))
MAP(sigmoid, over_one_plus_exp(splat(1), -a))
MAP(erf, vector_erf(a))
MAP(erfc, vector_erfc(a))
MAP(relu, at_least(a, splat(0)))
MAP(leaky_relu, choose(a > 0, a, a * b))
MAP(elu, choose(a > 0, a, bounded_expm1(a) * b))
MAP(silu, over_one_plus_exp(a, -a))
MAP(gelu, a * (real)0.5 * vector_erfc(a * (real)-M_SQRT1_2))
MAP(gelu_tanh, over_one_plus_exp(a, (a + a * a * a * (real)0.044715) * (real)(-M_SQRT2 * M_2_SQRTPI)))
MAP(softplus, choose(a * b > c, a, vector_log1p(vector_exp(a * b)) / b))
/* clang-format on */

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
VECTOR_MAPS(DEFINE_WALK)

static real call_library(uint32_t op, real a, real b) {
#define CALL(name, ...) \
  case MAP_##name:      \
    return BY_KIND(name##f, name)(__VA_ARGS__);
  switch (op) {
    /* clang-format off */
    CALL(pow, a, b) CALL(fmod, a, b) CALL(atan2, a, b) CALL(hypot, a, b) CALL(tan, a) CALL(asin, a)
    CALL(acos, a) CALL(atan, a) CALL(sinh, a) CALL(cosh, a) CALL(asinh, a) CALL(acosh, a)
    CALL(atanh, a) CALL(log2, a) CALL(log10, a)
    /* clang-format on */
  }
  return NAN;
}

INLINE real operand_element(map_operand operand, ptrdiff_t line, ptrdiff_t i) {
  const char *start = operand.start + line * operand.line_stride;
  return load_real(operand.constant_along_line ? start : start + i * SIZE);
}

static void run_map(uint32_t op, const map_walk *walk) {
#define WALK_ENTRY(name) walk_##name,
  static void (*const vector_walks[])(const map_walk *) = {VECTOR_MAPS(WALK_ENTRY)};
  if (op < COUNT_OF(vector_walks)) {
    vector_walks[op](walk);
    return;
  }
  for (ptrdiff_t line = 0; line < walk->lines; line++) {
    for (ptrdiff_t i = 0; i < walk->length; i++) {
      real a = operand_element(walk->a, line, i), b = operand_element(walk->b, line, i);
      store_real(walk->target + line * walk->target_stride + i * SIZE, call_library(op, a, b));
    }
  }
}

INLINE map_operand operand_of_rows(plan_operand operand, const frame *frame) {
  int repeated = operand.flags & OPERAND_REPEATED;
  if (operand.flags & OPERAND_CONSTANT)
    return (map_operand){frame->data + operand.offset, 0, repeated};
  return (map_operand){frame->scratch + operand.offset, frame->row_bytes, repeated};
}

INLINE map_operand operand_of_block(plan_operand operand, const frame *frame) {
  ptrdiff_t stride = operand.flags & OPERAND_REPEATED ? 0 : SIZE;
  if (operand.flags & OPERAND_CONSTANT)
    return (map_operand){frame->data + operand.offset, stride, 1};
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
