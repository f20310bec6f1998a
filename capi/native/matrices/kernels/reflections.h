/* Householder's reductions to three diagonals and to two, with the signs that LAPACK gives them. */
#pragma once

#include "row_operations.h"

/* A matrix is scaled to about this size, at which no square overflows. */
static const real WORKING_SIZE = BY_KIND(0x1p20, 0x1p200);
/* A sum of squares below this counts as zero, since underflow may have taken its digits. */
static const real LEAST_SQUARE = BY_KIND(0x1p-100, 0x1p-900);
static const real UNIT_ROUNDOFF = BY_KIND(0x1p-24, 0x1p-53);

/* Gives the power of two that the matrix had in place of WORKING_SIZE. One that is not finite
 * becomes zero, and gives NaN. */
static number normalise(matrix a, int64_t rows, int64_t columns) {
  vec largest = splat(LEAST_NORMAL), zeros = splat(0);
  for (int64_t i = 0; i < rows; i++) {
    for (int64_t j = 0; j < columns; j += SPAN) {
      const vec x = load_span(row(a, i) + j);
      largest = at_least(largest, magnitude(x));
      zeros += x * 0;
    }
  }
  for (int k = 1; k < SPAN; k++) largest[0] = fmax(largest[0], largest[k]), zeros[0] += zeros[k];
  const number power = as_number(leading_power(largest) + zeros);
  const vec inverse = as_vector(1 / power);
  for (int64_t i = 0; i < rows; i++) {
    for (number *x = row(a, i); x < row(a, i) + columns; x += SPAN)
      store_span(x, pick_span(power == power, load_span(x) * inverse * WORKING_SIZE, splat(0)));
  }
  return power;
}

/* A longer sum is taken by halves. In one run, a million terms in real32 would keep no digits. */
enum { MOST_IN_A_RUN = 1024 };

INLINE number dot_in_order(const number *a, const number *b, range terms) {
  number sum = constant(0);
  for (int64_t j = terms.first; j < terms.end; j++) sum = plus_product(sum, a[j], b[j]);
  return sum;
}

INLINE bool is_long(range terms) { return terms.end - terms.first > MOST_IN_A_RUN; }
INLINE int64_t middle_of(range terms) { return (terms.first + terms.end) / 2; }

static number dot_by_halves(const number *a, const number *b, range terms) {
  if (!is_long(terms)) return dot_in_order(a, b, terms);
  return dot_by_halves(a, b, (range){terms.first, middle_of(terms)}) +
         dot_by_halves(a, b, (range){middle_of(terms), terms.end});
}

INLINE number dot(const number *a, const number *b, range terms) {
  return is_long(terms) ? dot_by_halves(a, b, terms) : dot_in_order(a, b, terms);
}

/* Finds the reflection I - weight v v' that leaves only the first of these elements of x, and gives
 * what it makes of that. v replaces them. */
INLINE number find_reflection(number *x, range elements, number *weight) {
  const range others = {elements.first + 1, elements.end};
  const number first = x[elements.first], tail = dot(x, x, others);
  const truth is_needed = tail > LEAST_SQUARE;
  *weight = constant(0);
  x[elements.first] = constant(1);
  if (!is_any(is_needed)) {
    for (int64_t j = others.first; j < others.end; j++) x[j] *= 0;
    return first;
  }
  const number length = root(plus_product(tail, first, first));
  const number image = -sign_like(first) * length;
  set_if(is_needed, weight, (image - first) / image);
  const number factor = pick(is_needed, 1 / (first - image), constant(0));
  for (int64_t j = others.first; j < others.end; j++) x[j] *= factor;
  return pick(is_needed, image, first);
}

/* -v' a, in the vector that starts at `column`. */
static vec minus_rows_by_halves(const number *v, matrix a, range rows, int64_t column) {
  if (is_long(rows)) {
    return minus_rows_by_halves(v, a, (range){rows.first, middle_of(rows)}, column) +
           minus_rows_by_halves(v, a, (range){middle_of(rows), rows.end}, column);
  }
  vec sum = splat(0);
  for (int64_t i = rows.first; i < rows.end; i++)
    sum = multiply_add(-as_vector(v[i]), load_span(row(a, i) + column), sum);
  return sum;
}

/* `to` becomes weight v' a. */
INLINE void combine_rows(matrix to, const number *v, number weight, matrix a, range rows,
                         range columns) {
  clear_row(to.start, columns.end);
  if (is_long(rows)) {
    for (int64_t j = columns.first / SPAN * SPAN; j < columns.end; j += SPAN) {
      const vec sum = minus_rows_by_halves(v, a, rows, j);
      store_span(to.start + j, from_column(columns.first, j, sum, splat(0)));
    }
  } else {
    subtract_products(to, 1, (factors){v + rows.first, 0, 1}, from_row(a, rows.first),
                      rows.end - rows.first, columns);
  }
  scale_row(to.start, -weight, columns);
}

static void reflect_rows(matrix a, const number *v, number weight, range rows, range columns,
                         matrix spare) {
  combine_rows(spare, v, weight, a, rows, columns);
  subtract_products(from_row(a, rows.first), rows.end - rows.first, (factors){v + rows.first, 1, 0},
                    spare, 1, columns);
}

/* Row k of `vectors` has the v of reflection k, from column k + offset up to `length`. */
typedef struct {
  matrix vectors;
  number *weights;
  int64_t count, offset, length;
} reflections;

/* The first `width` columns of their product, as the rows of `to`, which may hold the vectors.
 * `spare` has a row more than their length. */
static void multiply_out(matrix to, int64_t width, reflections all, matrix spare) {
  for (int64_t i = 0; i < all.length; i++) {
    clear_row(row(spare, i), width);
    if (i < width) row(spare, i)[i] = constant(1);
  }
  for (int64_t k = all.count - 1; k >= 0; k--) {
    const int64_t first = k + all.offset;
    if (first + 1 >= all.length) continue;
    reflect_rows(spare, row(all.vectors, k), all.weights[k], (range){first, all.length},
                 (range){first, width}, from_row(spare, all.length));
  }
  for (int64_t i = 0; i < width; i++) {
    clear_row(row(to, i), all.length);
    for (int64_t j = 0; j < all.length; j++) row(to, i)[j] = row(spare, j)[i];
  }
}

/* A matrix of two diagonals, or a symmetric one of three, and the rows that turn with it. */
typedef struct {
  number *diagonal, *beside;
  int64_t order;
  matrix left, right;
  int64_t left_columns, right_columns; /* 0 for vectors that are not wanted */
} band;

/* The reflections replace the symmetric matrix. `spare` has three rows. */
static void reduce_to_three_diagonals(reflections a, const band *to, matrix spare) {
  const int64_t order = to->order;
  for (int64_t k = 0; k < order; k++) {
    const range rest = {k + 1, order};
    number *v = row(a.vectors, k), *w = row(spare, 1);
    to->diagonal[k] = v[k];
    to->beside[k] = k + 1 < order ? find_reflection(v, rest, &a.weights[k]) : constant(0);
    if (k + 2 >= order) continue;
    combine_rows(from_row(spare, 1), v, a.weights[k], a.vectors, rest, rest);
    const number share = a.weights[k] * dot(v, w, rest) * (real)-0.5;
    for (int64_t j = rest.first / SPAN * SPAN; j < order; j += SPAN) {
      const vec own = load_span(v + j);
      store_span(row(spare, 0) + j, own);
      store_span(w + j, multiply_add(as_vector(share), own, load_span(w + j)));
      store_span(row(spare, 2) + j, own);
    }
    /* The rows of `spare` are v, w and v, so this subtracts v w' + w v'. */
    subtract_products(from_row(a.vectors, k + 1), order - k - 1,
                      (factors){spare.start + k + 1, 1, spare.pitch}, from_row(spare, 1), 2, rest);
  }
}

/* For several rows at once, since each sum waits for its last term. */
INLINE void dot_rows(const int rows, number *to, matrix a, const number *v, range terms) {
  number sums[LINE_SPANS] = {0};
  for (int64_t j = terms.first; j < terms.end; j++) {
    UNROLLED for (int i = 0; i < rows; i++) sums[i] = plus_product(sums[i], row(a, i)[j], v[j]);
  }
  UNROLLED for (int i = 0; i < rows; i++) to[i] = sums[i];
}

static void reflect_columns(matrix a, matrix v, number weight, range rows, range columns,
                            number *spare) {
  int64_t i = rows.first;
  UNROLLED for (int count = LINE_SPANS; count; count /= 2) {
    for (; i + count <= rows.end; i += count)
      dot_rows(count, spare + i, from_row(a, i), v.start, columns);
  }
  for (i = rows.first; i < rows.end; i++) spare[i] *= weight;
  subtract_products(from_row(a, rows.first), rows.end - rows.first,
                    (factors){spare + rows.first, 1, 0}, v, 1, columns);
}

/* The right reflections replace the matrix, which has no more columns than rows. */
static void reduce_to_two_diagonals(reflections left, reflections right, const band *to,
                                    matrix spare) {
  const matrix a = right.vectors;
  for (int64_t k = 0; k < to->order; k++) {
    const range rows = {k, left.length}, columns = {k + 1, to->order};
    number *v = row(left.vectors, k);
    for (int64_t i = k; i < rows.end; i++) v[i] = row(a, i)[k];
    to->diagonal[k] = find_reflection(v, rows, &left.weights[k]);
    to->beside[k] = constant(0);
    if (k + 1 == to->order) break;
    reflect_rows(a, v, left.weights[k], rows, columns, spare);
    to->beside[k] = find_reflection(row(a, k), columns, &right.weights[k]);
    if (k + 2 < to->order) {
      reflect_columns(a, from_row(a, k), right.weights[k], (range){k + 1, rows.end}, columns,
                      spare.start);
    }
  }
}
