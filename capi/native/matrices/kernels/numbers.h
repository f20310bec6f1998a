/* The two layouts in which the matrix kernels are compiled.
 *
 * With ABREAST a number is a vector, which holds one element each of several matrices. Otherwise it
 * is a real, and vectors run along the rows of one matrix. Every element goes through the same
 * operations in both, so the layout, the lanes and the other matrices never show in a result.
 */
#pragma once

#include "kernels/exponentials.h"
#include "matrices/matrices.h"

#if defined(ABREAST)
typedef vec number;
typedef __typeof__((vec){0} < 0) truth;
enum { TOGETHER = LANES };
INLINE vec as_vector(number x) { return x; }
INLINE number as_number(vec x) { return x; }
INLINE number pick(truth holds, number yes, number no) { return choose(holds, yes, no); }
INLINE bool is_any(truth holds) { return any(holds); }
/* For a truth that the code around it has shown to hold for some of the matrices. */
INLINE truth for_some(truth holds) { return holds; }
INLINE number plus_product(number sum, number a, number b) { return multiply_add(a, b, sum); }
INLINE number root(number x) { return square_root(x); }
INLINE number size_of(number x) { return magnitude(x); }
INLINE number sign_like(number x) { return with_sign_of(x, splat(1)); }
#else
typedef real number;
typedef int truth;
enum { TOGETHER = 1 };
INLINE vec as_vector(number x) { return splat(x); }
INLINE number as_number(vec x) { return x[0]; }
INLINE number pick(truth holds, number yes, number no) { return holds ? yes : no; }
INLINE bool is_any(truth holds) { return holds; }
INLINE truth for_some(truth holds) { return (void)holds, true; }
INLINE number plus_product(number sum, number a, number b) {
#if defined(SIMD_PORTABLE)
  return a * b + sum;
#else
  return BY_KIND(fmaf, fma)(a, b, sum);
#endif
}
INLINE number root(number x) { return BY_KIND(sqrtf, sqrt)(x); }
INLINE number size_of(number x) { return BY_KIND(fabsf, fabs)(x); }
INLINE number sign_like(number x) { return BY_KIND(copysignf, copysign)(1, x); }
#endif

/* The numbers in a vector. */
enum { SPAN = LANES / TOGETHER };

INLINE number constant(real x) { return as_number(splat(x)); }
INLINE truth always(void) { return constant(0) == 0; }
INLINE truth unless(truth holds) { return holds == 0; }
INLINE number larger(number a, number b) { return pick(b > a, b, a); }
INLINE number negated_if(truth holds, number x) { return pick(holds, -x, x); }
INLINE void set_if(truth holds, number *x, number value) { *x = pick(holds, value, *x); }

INLINE void swap_if(truth holds, number *a, number *b) {
  const number first = *a;
  set_if(holds, a, *b);
  set_if(holds, b, first);
}

INLINE vec load_span(const number *from) { return load((const char *)from); }
INLINE void store_span(number *to, vec x) { store((char *)to, x); }

INLINE vec pick_span(truth holds, vec yes, vec no) {
#if defined(ABREAST)
  return choose(holds, yes, no);
#else
  return holds ? yes : no;
#endif
}

/* In scratch memory. A row is whole vectors. */
typedef struct {
  number *start;
  ptrdiff_t pitch;
} matrix;

INLINE number *row(matrix of, int64_t i) { return of.start + i * of.pitch; }
INLINE matrix from_row(matrix of, int64_t i) { return (matrix){row(of, i), of.pitch}; }

/* The columns, rows or terms from `first` up to `end`. */
typedef struct {
  int64_t first, end;
} range;

/* Hands out scratch memory. Without any, it only counts. */
typedef struct {
  char *start;
  size_t used;
} arena;

INLINE matrix new_matrix(arena *memory, int64_t rows, int64_t columns) {
  int64_t bytes = parts_of(columns * sizeof(number), 64) * 64;
  if (bytes % 512 == 0) bytes += 64; /* or else a column would fall in few cache sets */
  number *start = memory->start ? (number *)(memory->start + memory->used) : NULL;
  memory->used += rows * bytes;
  return (matrix){start, bytes / sizeof(number)};
}

INLINE void clear_row(number *to, int64_t columns) {
  for (int64_t j = 0; j < columns; j += SPAN) store_span(to + j, splat(0));
}

/* The matrices of one task, and the first of the columns that it solves for. */
typedef struct {
  int64_t outer, first, count, column;
} group;

INLINE char *start_of(const view *of, const group *own) {
  const int32_t axis = of->rank - 3;
  return address_of(of->at) + offset_within(own->outer, axis, of->shape, of->strides) +
         own->first * of->strides[axis];
}

/* Lanes that have no matrix of their own repeat the last. */
static void read_columns(matrix to, const view *from, const group *own, range columns) {
  const int64_t *strides = from->strides + from->rank - 3, rows = rows_of(from);
  const int64_t count = columns.end - columns.first, step = strides[2];
  const char *start = start_of(from, own) + columns.first * step;
  ptrdiff_t lanes[TOGETHER];
  for (int k = 0; k < TOGETHER; k++) lanes[k] = least_of(k, own->count - 1) * strides[0];
  for (int64_t i = 0; i < rows && count; i++) {
    const char *line = start + i * strides[1];
    number *target = row(to, i);
    store_span(target + (count - 1) / SPAN * SPAN, splat(0));
    if (TOGETHER == 1 && step == SIZE) {
      memcpy(target, line, count * SIZE);
      continue;
    }
    for (int64_t j = 0; j < count; j++) {
      vec x = {0};
      UNROLLED for (int k = 0; k < TOGETHER; k++) x[k] = load_real(line + j * step + lanes[k]);
      target[j] = as_number(x);
    }
  }
}

static void write_columns(const view *to, matrix from, const group *own, range columns) {
  const int64_t *strides = to->strides + to->rank - 3, rows = rows_of(to);
  const int64_t count = columns.end - columns.first, step = strides[2];
  for (int64_t k = 0; k < own->count && rows; k++) {
    char *line = start_of(to, own) + k * strides[0] + columns.first * step;
    for (int64_t i = 0; i < rows; i++, line += strides[1]) {
      const char *source = (const char *)row(from, i) + k * SIZE;
      if (TOGETHER == 1 && step == SIZE) {
        memcpy(line, source, count * SIZE);
        continue;
      }
      for (int64_t j = 0; j < count; j++)
        store_real(line + j * step, load_real(source + j * sizeof(number)));
    }
  }
}

INLINE void read_matrix(matrix to, const view *from, const group *own) {
  read_columns(to, from, own, (range){0, columns_of(from)});
}

INLINE void write_matrix(const view *to, matrix from, const group *own) {
  write_columns(to, from, own, (range){0, columns_of(to)});
}
