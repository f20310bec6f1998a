/* Makes a band diagonal by implicitly shifted sweeps of rotations.
 *
 * The sign of an eigenvector follows from the direction of the sweeps, their shifts, their number
 * and the sign of each rotation. All are chosen as LAPACK chooses them for small orders. */
#pragma once

#include "reflections.h"

enum { MOST_SWEEPS = 300 }; /* for one value, which usually takes two */

/* The rotation that takes (x, y) to (*length, 0), which is negative only if x is both negative and
 * the larger. Each rotation waits for the last, so the division does not wait for the root. */
INLINE rotation find_rotation(number x, number y, number *length) {
  const number square = plus_product(y * y, x, x), size = root(square), inverse = 1 / square;
  const number sign = sign_like(x + size_of(y));
  rotation found = {x * sign * inverse * size, y * sign * inverse * size};
  *length = size * sign;
  const truth is_idle = square <= LEAST_SQUARE;
  if (__builtin_expect(is_any(is_idle), false)) {
    set_if(is_idle, length, x);
    set_if(is_idle, &found.cosine, constant(1));
    set_if(is_idle, &found.sine, constant(0));
  }
  return found;
}

INLINE void swap_in_band_if(truth holds, const band *t, int64_t one, int64_t other) {
  swap_if(holds, &t->diagonal[one], &t->diagonal[other]);
  swap_rows_if(holds, t->left, one, other, t->left_columns);
  swap_rows_if(holds, t->right, one, other, t->right_columns);
}

static void sort_band(const band *t, bool descends) {
  const real sign = descends ? -1 : 1;
  for (int64_t i = 0; i + 1 < t->order; i++) {
    number place = constant(i), least = t->diagonal[i] * sign;
    for (int64_t j = i + 1; j < t->order; j++) {
      const truth is_less = t->diagonal[j] * sign < least;
      set_if(is_less, &place, constant(j));
      set_if(is_less, &least, t->diagonal[j] * sign);
    }
    for (int64_t j = i + 1; is_any(place >= (real)j); j++) {
      if (is_any(place == (real)j)) swap_in_band_if(for_some(place == (real)j), t, i, j);
    }
  }
}

/* Rows between which nothing beside the diagonal is negligible. They reach from a given row to
 * `far`, which is at most `farthest` rows away in any of the matrices. */
typedef struct {
  number far, far_diagonal;
  int64_t farthest;
} block;

/* ---- Three diagonals ---- */

INLINE block block_from(const band *t, int64_t first) {
  const number *d = t->diagonal;
  block found = {constant(first), d[first], 0};
  truth goes_on = always();
  for (int64_t i = first; i + 1 < t->order; i++) {
    const number e = t->beside[i];
    const number bound = size_of(d[i] * d[i + 1]) * (UNIT_ROUNDOFF * UNIT_ROUNDOFF);
    const truth ends = goes_on & (e * e <= bound + 16 * LEAST_SQUARE);
    set_if(ends, &t->beside[i], constant(0));
    goes_on &= unless(ends);
    if (!is_any(goes_on)) break;
    set_if(goes_on, &found.far, constant(i + 1));
    set_if(goes_on, &found.far_diagonal, d[i + 1]);
    found.farthest++;
  }
  return found;
}

static void reverse_if(truth holds, const band *t, int64_t first, int64_t last) {
  for (; first < last; first++, last--) {
    swap_in_band_if(holds, t, first, last);
    swap_if(holds, &t->beside[first], &t->beside[last - 1]);
  }
}

/* From the far end to `first`, with Wilkinson's shift. */
INLINE void sweep_up(truth is_open, const band *t, int64_t first, block own) {
  number *d = t->diagonal, *e = t->beside;
  const number half_gap = (d[first + 1] - d[first]) * (real)0.5, square = e[first] * e[first];
  const number reach = negated_if(half_gap < 0, root(plus_product(square, half_gap, half_gap)));
  number lead = own.far_diagonal - d[first] + square / (half_gap + reach), moved = constant(0);
  rotation by = {constant(1), constant(1)};
  for (int64_t i = first + own.farthest - 1; i >= first; i--) {
    const truth is_in = for_some(is_open & (own.far > (real)i));
    const number kept = by.cosine * e[i], lower = d[i + 1] - moved;
    number length;
    const rotation next = find_rotation(lead, by.sine * e[i], &length);
    const number mixed = plus_product((d[i] - lower) * next.sine, kept + kept, next.cosine);
    set_if(is_in & (own.far > (real)(i + 1)), &e[i + 1], length);
    set_if(is_in, &moved, next.sine * mixed);
    set_if(is_in, &d[i + 1], lower + moved);
    set_if(is_in, &lead, plus_product(-kept, next.cosine, mixed));
    by = (rotation){pick(is_in, next.cosine, by.cosine), pick(is_in, next.sine, by.sine)};
    rotate_rows_if(is_in, t->left, i, (rotation){by.cosine, -by.sine}, t->left_columns);
  }
  set_if(is_open, &d[first], d[first] - moved);
  set_if(is_open, &e[first], lead);
}

/* A block of two rows takes one rotation, which puts the value of larger magnitude first. */
INLINE void settle_pair(truth is_pair, const band *t, int64_t i) {
  const number a = t->diagonal[i], b = t->beside[i], c = t->diagonal[i + 1];
  const number sum = a + c, gap = a - c, twice = b + b;
  const number spread = root(plus_product(twice * twice, gap, gap));
  const number major = (sum + negated_if(sum < 0, spread)) * (real)0.5;
  const number lead = gap + negated_if(gap < 0, spread);
  const truth is_flipped = ((size_of(lead) > size_of(twice)) & (lead < 0)) |
                           ((size_of(lead) <= size_of(twice)) & (b > 0));
  const number length = negated_if(is_flipped, root(plus_product(twice * twice, lead, lead)));
  const number x = -twice / length, y = lead / length;
  const truth is_across = (sum < 0) == (gap < 0);
  const rotation by = {pick(is_across, -y, x), pick(is_across, x, y)};
  rotate_rows_if(is_pair, t->left, i, by, t->left_columns);
  set_if(is_pair, &t->diagonal[i], major);
  set_if(is_pair, &t->diagonal[i + 1], plus_product(-b * b, a, c) / major);
  set_if(is_pair, &t->beside[i], constant(0));
}

/* Gives whether it has converged. A block is first turned so that its smaller end settles first. */
static truth diagonalise_symmetric(const band *t) {
  truth has_converged = always(), is_reversed = unless(always());
  number last_turned = constant(-1);
  for (int64_t first = 0; first + 1 < t->order; first++) {
    block own = block_from(t, first);
    const truth is_new = last_turned < (real)first;
    const truth reverses = is_new & (size_of(own.far_diagonal) < size_of(t->diagonal[first]));
    set_if(is_new, &last_turned, own.far);
    is_reversed = reverses | (is_reversed & unless(is_new));
    set_if(reverses, &own.far_diagonal, t->diagonal[first]);
    for (int64_t last = first + 1; last <= first + own.farthest; last++) {
      const truth ends_here = reverses & (own.far == (real)last);
      if (is_any(ends_here)) reverse_if(ends_here, t, first, last);
    }
    for (int sweeps = 0; own.farthest > 1 && sweeps < MOST_SWEEPS; sweeps++) {
      sweep_up(for_some(own.far > (real)(first + 1)), t, first, own);
      own = block_from(t, first);
    }
    has_converged &= own.far <= (real)(first + 1);
    const truth is_pair = own.far == (real)(first + 1);
    if (!is_any(is_pair)) continue;
    swap_in_band_if(is_pair & is_reversed, t, first, first + 1);
    settle_pair(for_some(is_pair), t, first);
  }
  return has_converged;
}

/* ---- Two diagonals ---- */

/* Negligible elements of its diagonal become zero, and then it `is_singular`. */
INLINE block block_up_to(const band *t, int64_t last, truth *is_singular) {
  number *d = t->diagonal, largest = size_of(d[last]);
  block found = {constant(last), d[last], 0};
  truth goes_on = always();
  for (int64_t i = last - 1; i >= 0; i--) {
    const number e = size_of(t->beside[i]);
    const truth is_small = e <= (size_of(d[i]) + size_of(d[i + 1])) * UNIT_ROUNDOFF;
    const truth ends = goes_on & (is_small | (e * e <= 16 * LEAST_SQUARE));
    set_if(ends, &t->beside[i], constant(0));
    goes_on &= unless(ends);
    if (!is_any(goes_on)) break;
    set_if(goes_on, &found.far, constant(i));
    set_if(goes_on, &found.far_diagonal, d[i]);
    set_if(goes_on, &largest, larger(largest, larger(e, size_of(d[i]))));
    found.farthest++;
  }
  *is_singular = unless(always());
  for (int64_t i = last - found.farthest; i <= last; i++) {
    const truth is_in = (found.far <= (real)i) & (found.far < (real)last);
    const truth is_small = is_in & (size_of(d[i]) <= largest * UNIT_ROUNDOFF);
    set_if(is_small, &d[i], constant(0));
    *is_singular |= is_small;
  }
  return found;
}

/* Of the two rows that end at `last`. */
INLINE number smaller_singular_value(const band *t, int64_t last) {
  const number a = size_of(t->diagonal[last - 1]), c = size_of(t->diagonal[last]);
  const number square = t->beside[last - 1] * t->beside[last - 1];
  const number sum = root(plus_product(square, a + c, a + c));
  return 2 * a * c / (sum + root(plus_product(square, a - c, a - c)));
}

/* From the far end to `last`. Without a shift, a zero on the diagonal goes to the end. */
INLINE void sweep_down(truth is_open, const band *t, int64_t last, block own, truth is_singular) {
  number *d = t->diagonal, *e = t->beside;
  const number shift = smaller_singular_value(t, last), top = own.far_diagonal;
  const number shifted = (top - shift) * (1 + shift / top);
  number lead = constant(0), bulge = constant(0), length;
  for (int64_t i = last - own.farthest; i < last; i++) {
    const truth is_in = for_some(is_open & (own.far <= (real)i)), starts = own.far == (real)i;
    set_if(starts, &lead, pick(is_singular, d[i], shifted));
    set_if(starts, &bulge, e[i]);
    const rotation right = find_rotation(lead, bulge, &length);
    if (i) set_if(is_in & unless(starts), &e[i - 1], length);
    const number upper = plus_product(right.sine * e[i], right.cosine, d[i]);
    const number beside = plus_product(-right.sine * d[i], right.cosine, e[i]);
    const number lower = right.cosine * d[i + 1];
    const rotation left = find_rotation(upper, right.sine * d[i + 1], &length);
    set_if(is_in, &d[i], length);
    set_if(is_in, &d[i + 1], plus_product(-left.sine * beside, left.cosine, lower));
    lead = plus_product(left.sine * lower, left.cosine, beside);
    bulge = left.sine * e[i + 1];
    if (i + 1 < last) set_if(is_in, &e[i + 1], left.cosine * e[i + 1]);
    rotate_rows_if(is_in, t->right, i, right, t->right_columns);
    rotate_rows_if(is_in, t->left, i, left, t->left_columns);
  }
  set_if(is_open, &e[last - 1], lead);
}

/* Gives whether it has converged. No element of the diagonal is left negative. */
static truth diagonalise_triangular(const band *t) {
  truth has_converged = always(), is_singular;
  for (int64_t last = t->order - 1; last >= 0; last--) {
    block own = block_up_to(t, last, &is_singular);
    for (int sweeps = 0; own.farthest && sweeps < MOST_SWEEPS; sweeps++) {
      sweep_down(for_some(own.far < (real)last), t, last, own, is_singular);
      own = block_up_to(t, last, &is_singular);
    }
    has_converged &= own.far == (real)last;
    scale_row(row(t->right, last), negated_if(t->diagonal[last] < 0, constant(1)),
              (range){0, t->right_columns});
    t->diagonal[last] = size_of(t->diagonal[last]);
  }
  return has_converged;
}
