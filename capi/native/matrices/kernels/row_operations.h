/* What the factorisations do to whole rows. No sum runs across the lanes of a vector. */
#pragma once

#include "numbers.h"

/* Factor k of row i lies at start[i * by_row + k * by_term]. */
typedef struct {
  const number *start;
  ptrdiff_t by_row, by_term;
} factors;

enum { TILE_ROWS = 4, TILE_SPANS = REGISTERS / 8, LINE_SPANS = 8 };

/* `yes` in the columns from `first` on, for a vector that starts at `column`. */
INLINE vec from_column(int64_t first, int64_t column, vec yes, vec no) {
  if (SPAN == 1) return yes;
  vec places;
  UNROLLED for (int k = 0; k < LANES; k++) places[k] = k;
  return choose(places >= (real)(first - column), yes, no);
}

INLINE void subtract_in_tile(const int rows, const int spans, matrix to, factors f, matrix terms,
                             int64_t count, int64_t first, int64_t column) {
  vec sums[TILE_ROWS][LINE_SPANS];
  UNROLLED for (int i = 0; i < rows; i++) {
    UNROLLED for (int v = 0; v < spans; v++) sums[i][v] = load_span(row(to, i) + column + v * SPAN);
  }
  for (int64_t k = 0; k < count; k++) {
    vec term[LINE_SPANS];
    UNROLLED for (int v = 0; v < spans; v++) term[v] = load_span(row(terms, k) + column + v * SPAN);
    UNROLLED for (int i = 0; i < rows; i++) {
      const vec factor = as_vector(f.start[i * f.by_row + k * f.by_term]);
      UNROLLED for (int v = 0; v < spans; v++) sums[i][v] =
          multiply_add(-factor, term[v], sums[i][v]);
    }
  }
  UNROLLED for (int i = 0; i < rows; i++) {
    number *target = row(to, i) + column;
    sums[i][0] = from_column(first, column, sums[i][0], load_span(target));
    UNROLLED for (int v = 0; v < spans; v++) store_span(target + v * SPAN, sums[i][v]);
  }
}

INLINE void subtract_in_rows(const int rows, const int most_spans, matrix to, factors f,
                             matrix terms, int64_t count, range columns) {
  int64_t column = columns.first / SPAN * SPAN;
  UNROLLED for (int spans = most_spans; spans; spans /= 2) {
    for (; column + (spans - 1) * SPAN < columns.end; column += spans * SPAN)
      subtract_in_tile(rows, spans, to, f, terms, count, columns.first, column);
  }
}

/* From each of the first `rows` rows, subtracts its factors times `count` rows of terms, in their
 * order. The columns must end with the row or with a vector. */
static void subtract_products(matrix to, int64_t rows, factors f, matrix terms, int64_t count,
                              range columns) {
  if (!count || columns.first >= columns.end) return;
  for (; rows >= TILE_ROWS; rows -= TILE_ROWS) {
    subtract_in_rows(TILE_ROWS, TILE_SPANS, to, f, terms, count, columns);
    to = from_row(to, TILE_ROWS), f.start += TILE_ROWS * f.by_row;
  }
  for (; rows > 0; rows--) {
    subtract_in_rows(1, LINE_SPANS, to, f, terms, count, columns);
    to = from_row(to, 1), f.start += f.by_row;
  }
}

INLINE void scale_row(number *x, number factor, range columns) {
  for (int64_t j = columns.first / SPAN * SPAN; j < columns.end; j += SPAN) {
    const vec old = load_span(x + j);
    store_span(x + j, from_column(columns.first, j, old * as_vector(factor), old));
  }
}

INLINE void divide_row(number *x, number divisor, range columns) {
  for (int64_t j = columns.first / SPAN * SPAN; j < columns.end; j += SPAN) {
    const vec old = load_span(x + j);
    store_span(x + j, from_column(columns.first, j, old / as_vector(divisor), old));
  }
}

INLINE void swap_rows_if(truth holds, matrix of, int64_t one, int64_t other, int64_t columns) {
  number *a = row(of, one), *b = row(of, other);
  for (int64_t j = 0; j < columns; j += SPAN) {
    const vec x = load_span(a + j), y = load_span(b + j);
    store_span(a + j, pick_span(holds, y, x));
    store_span(b + j, pick_span(holds, x, y));
  }
}

/* Swaps row `i` with the later one whose number is `place`, if there is one. */
INLINE void swap_with_later(matrix of, int64_t i, number place, int64_t rows, int64_t columns) {
  for (int64_t j = i + 1; j < rows && is_any(place >= (real)j); j++) {
    if (is_any(place == (real)j)) swap_rows_if(for_some(place == (real)j), of, i, j, columns);
  }
}

typedef struct {
  number cosine, sine;
} rotation;

/* Of row `i` and the next. */
INLINE void rotate_rows_if(truth holds, matrix of, int64_t i, rotation by, int64_t columns) {
  number *a = row(of, i), *b = row(of, i + 1);
  const vec cosine = as_vector(by.cosine), sine = as_vector(by.sine);
  for (int64_t j = 0; j < columns; j += SPAN) {
    const vec x = load_span(a + j), y = load_span(b + j);
    store_span(a + j, pick_span(holds, multiply_add(cosine, x, sine * y), x));
    store_span(b + j, pick_span(holds, multiply_add(-sine, x, cosine * y), y));
  }
}
