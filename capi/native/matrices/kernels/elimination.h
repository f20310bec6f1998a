/* Gauss's and Cholesky's factors, and substitution in triangles. */
#pragma once

#include "row_operations.h"

/* Whole vectors in any kernel set. */
enum { PANEL_COLUMNS = 16 };

/* Solves in place for the first `order` rows of x. The factors are those of a lower triangle. */
static void substitute(factors triangle, bool has_unit_diagonal, matrix x, int64_t order,
                       range columns) {
  for (int64_t block = 0; block < order; block += TILE_ROWS) {
    const int64_t end = least_of(block + TILE_ROWS, order);
    factors f = triangle;
    f.start += block * f.by_row;
    subtract_products(from_row(x, block), end - block, f, x, block, columns);
    f.start += block * f.by_term;
    for (int64_t i = block; i < end; i++, f.start += f.by_row) {
      subtract_products(from_row(x, i), 1, f, from_row(x, block), i - block, columns);
      if (!has_unit_diagonal) divide_row(row(x, i), f.start[(i - block) * f.by_term], columns);
    }
  }
}

/* An upper triangle is a lower one from its last element backwards. */
static void solve_in_triangles(matrix a, int64_t order, int64_t how, matrix x, int64_t columns) {
  const range all = {0, columns};
  if (how & SOLVE_LOWER)
    substitute((factors){a.start, a.pitch, 1}, how & SOLVE_UNIT_LOWER, x, order, all);
  if (how & SOLVE_UPPER) {
    substitute((factors){row(a, order - 1) + order - 1, -a.pitch, -1}, how & SOLVE_UNIT_UPPER,
               (matrix){row(x, order - 1), -x.pitch}, order, all);
  }
}

/* The row of the first of the largest elements of a column, from the diagonal down. */
INLINE number place_of_pivot(matrix a, int64_t column, int64_t order) {
  number place = constant(column), largest = size_of(row(a, column)[column]);
  for (int64_t i = column + 1; i < order; i++) {
    const number size = size_of(row(a, i)[column]);
    set_if(size > largest, &place, constant(i));
    largest = larger(largest, size);
  }
  return place;
}

/* With partial pivoting: step k swaps row k with row pivots[k]. Both triangles replace `a`. */
static void factor_lu(matrix a, int64_t order, number *pivots) {
  for (int64_t panel = 0; panel < order; panel += PANEL_COLUMNS) {
    const int64_t end = least_of(panel + PANEL_COLUMNS, order);
    for (int64_t k = panel; k < end; k++) {
      pivots[k] = place_of_pivot(a, k, order);
      swap_with_later(a, k, pivots[k], order, order);
      const number pivot = pick(row(a, k)[k] == 0, constant(1), row(a, k)[k]);
      for (int64_t i = k + 1; i < order; i++) row(a, i)[k] /= pivot;
      subtract_products(from_row(a, k + 1), order - k - 1, (factors){row(a, k + 1) + k, a.pitch, 1},
                        from_row(a, k), 1, (range){k + 1, end});
    }
    if (end == order) break;
    const range rest = {end, order};
    substitute((factors){row(a, panel) + panel, a.pitch, 1}, true, from_row(a, panel), end - panel,
               rest);
    subtract_products(from_row(a, end), order - end, (factors){row(a, end) + panel, a.pitch, 1},
                      from_row(a, panel), end - panel, rest);
  }
}

/* The upper factor, from the upper triangle. A pivot that is not positive stays on the diagonal,
 * with zeros beside it. */
static void factor_cholesky(matrix a, int64_t order) {
  for (int64_t block = 0; block < order; block += TILE_ROWS) {
    const int64_t end = least_of(block + TILE_ROWS, order);
    subtract_products(from_row(a, block), end - block, (factors){a.start + block, 1, a.pitch}, a,
                      block, (range){block, order});
    for (int64_t i = block; i < end; i++) {
      subtract_products(from_row(a, i), 1, (factors){row(a, block) + i, 1, a.pitch},
                        from_row(a, block), i - block, (range){i, order});
      const number pivot = row(a, i)[i], diagonal = root(size_of(pivot));
      scale_row(row(a, i), pick(pivot > 0, 1 / diagonal, constant(0)), (range){i + 1, order});
      row(a, i)[i] = pick(pivot > 0, diagonal, pivot);
    }
  }
  for (int64_t i = 1; i < order; i++) memset(row(a, i), 0, i * sizeof(number));
}
