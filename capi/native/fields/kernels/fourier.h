/* Fast Fourier transforms of any length, with a line in each lane.
 *
 * They work in place and depth first, by decimation in frequency. That leaves the results out of
 * order, which a table mends as they are written. */
#pragma once

#include "fields/fields.h"
#include "tensors/kernels/vectors.h"

typedef struct {
  vec re, im;
} pair;

INLINE pair sum_of(pair a, pair b) { return (pair){a.re + b.re, a.im + b.im}; }
INLINE pair difference_of(pair a, pair b) { return (pair){a.re - b.re, a.im - b.im}; }
INLINE pair conjugate(pair a) { return (pair){a.re, -a.im}; }
INLINE pair over_i(pair a) { return (pair){a.im, -a.re}; }
INLINE pair halved(pair a) { return (pair){a.re * (real)0.5, a.im * (real)0.5}; }

INLINE pair product_of(pair a, pair b) {
  return (pair){multiply_add(a.re, b.re, -(a.im * b.im)), multiply_add(a.re, b.im, a.im * b.re)};
}

INLINE pair plus_multiple(pair sum, vec factor, pair a) {
  return (pair){multiply_add(factor, a.re, sum.re), multiply_add(factor, a.im, sum.im)};
}

/* The powers of exp(-2 pi i / n), for some n. */
typedef struct {
  const char *start;
  ptrdiff_t step, to_imaginary;
} root_table;

INLINE pair root_at(root_table roots, int64_t power) {
  const char *at = roots.start + power * roots.step;
  return (pair){splat(load_real(at)), splat(load_real(at + roots.to_imaginary))};
}

INLINE root_table every(int64_t stride, root_table roots) { return roots.step *= stride, roots; }

/* Result k of a butterfly, as a term of the shorter transform that follows. */
INLINE pair twiddled(pair x, root_table roots, int64_t place, int64_t k) {
  return place ? product_of(x, root_at(roots, place * k)) : x;
}

/* A butterfly takes the elements at `place` in each of the parts of x, which have `span` each. */
INLINE void butterfly_of_two(pair *x, int64_t span, int64_t place, root_table roots) {
  const pair a = x[0], b = x[span];
  x[0] = sum_of(a, b);
  x[span] = twiddled(difference_of(a, b), roots, place, 1);
}

INLINE void butterfly_of_four(pair *x, int64_t span, int64_t place, root_table roots) {
  const pair even = sum_of(x[0], x[2 * span]), odd = sum_of(x[span], x[3 * span]);
  const pair along = difference_of(x[0], x[2 * span]);
  const pair across = over_i(difference_of(x[span], x[3 * span]));
  x[0] = sum_of(even, odd);
  x[span] = twiddled(sum_of(along, across), roots, place, 1);
  x[2 * span] = twiddled(difference_of(even, odd), roots, place, 2);
  x[3 * span] = twiddled(difference_of(along, across), roots, place, 3);
}

enum { RESULTS_AT_ONCE = REGISTERS / 8 };

/* Terms j and radix - j share a cosine and a sine, and so do results. `folded` has `radix` pairs.
 */
INLINE void odd_butterfly(int64_t radix, pair *x, int64_t span, int64_t place, root_table roots,
                          pair *folded) {
  const int64_t half = radix / 2, at_once = __builtin_constant_p(radix) ? half : RESULTS_AT_ONCE;
  const root_table own = every(span, roots);
  const pair first = x[0];
  pair total = first;
  for (int64_t j = 1; j <= half; j++) {
    folded[2 * j - 2] = sum_of(x[j * span], x[(radix - j) * span]);
    folded[2 * j - 1] = difference_of(x[j * span], x[(radix - j) * span]);
    total = sum_of(total, folded[2 * j - 2]);
  }
  x[0] = total;
  for (int64_t start = 1; start <= half; start += at_once) {
    pair even[RESULTS_AT_ONCE], odd[RESULTS_AT_ONCE];
    int64_t powers[RESULTS_AT_ONCE];
    UNROLLED for (int i = 0; i < at_once; i++) even[i] = first, odd[i] = (pair){0}, powers[i] = 0;
    for (int64_t j = 0; j < half; j++) {
      UNROLLED for (int i = 0; i < at_once; i++) {
        powers[i] += start + i;
        powers[i] -= powers[i] >= radix ? radix : 0;
        const pair root = root_at(own, powers[i]);
        even[i] = plus_multiple(even[i], root.re, folded[2 * j]);
        odd[i] = plus_multiple(odd[i], root.im, folded[2 * j + 1]);
      }
    }
    UNROLLED for (int i = 0; i < at_once; i++) {
      const int64_t k = start + i;
      if (k > half) break;
      x[k * span] = twiddled(difference_of(even[i], over_i(odd[i])), roots, place, k);
      x[(radix - k) * span] = twiddled(sum_of(even[i], over_i(odd[i])), roots, place, radix - k);
    }
  }
}

INLINE int64_t radix_of(int64_t length) {
  if (length % 2 == 0) return length % 4 ? 2 : 4;
  for (int64_t radix = 3; radix * radix <= length; radix += 2) {
    if (length % radix == 0) return radix;
  }
  return length;
}

#define EACH_BUTTERFLY(butterfly)                                       \
  for (pair *part = all; part < all + count * length; part += length) { \
    pair *x = part;                                                     \
    for (int64_t place = 0; place < span; place++, x++) butterfly;      \
  }

/* Of `count` lines, one after the other. Those that fit the nearest cache go together. */
static void transform(pair *all, int64_t count, int64_t length, root_table roots, pair *spare) {
  enum { CACHED = 24 * 1024 / sizeof(pair) };
  for (int64_t radix; length > 1; roots = every(radix, roots), length /= radix, count *= radix) {
    if (count > 1 && count * length > CACHED) {
      const int64_t each = most_of(CACHED / length, 1);
      for (int64_t i = 0; i < count; i += each)
        transform(all + i * length, least_of(each, count - i), length, roots, spare);
      return;
    }
    radix = radix_of(length);
    const int64_t span = length / radix;
    pair few[4];
    if (radix == 4) {
      EACH_BUTTERFLY(butterfly_of_four(x, span, place, roots))
    } else if (radix == 2) {
      EACH_BUTTERFLY(butterfly_of_two(x, span, place, roots))
    } else if (radix == 3) {
      EACH_BUTTERFLY(odd_butterfly(3, x, span, place, roots, few))
    } else if (radix == 5) {
      EACH_BUTTERFLY(odd_butterfly(5, x, span, place, roots, few))
    } else {
      EACH_BUTTERFLY(odd_butterfly(radix, x, span, place, roots, spare))
    }
  }
}

/* Where `transform` leaves each result. One more follows them all. */
static void find_order(int32_t *order, int64_t length) {
  order[0] = 0, order[length] = length;
  for (int64_t known = 1, radix; length > 1; known *= radix) {
    radix = radix_of(length), length /= radix;
    for (int64_t k = 1; k < radix; k++) {
      for (int64_t i = 0; i < known; i++) order[k * known + i] = order[i] + k * length;
    }
  }
}

/* Between the spectrum of a real line, and that of its even and odd elements as one complex line.
 * Element k is at order[k], or at k in the way back. */
INLINE void untangle(pair *x, int64_t points, root_table roots, const int32_t *order) {
  for (int64_t k = 0; 2 * k <= points; k++) {
    pair *low = x + (order ? order[k] : k), *high = x + (order ? order[points - k] : points - k);
    const pair mean = halved(sum_of(*low, conjugate(*high))), turn = over_i(root_at(roots, k));
    const pair rest =
        product_of(halved(difference_of(*low, conjugate(*high))), order ? turn : conjugate(turn));
    *low = sum_of(mean, rest);
    *high = conjugate(difference_of(mean, rest));
  }
}

/* The lines of one task in one view. */
typedef struct {
  char *start;
  ptrdiff_t line, step;
  int64_t count, length;
} lines;

INLINE lines lines_of(const fourier_job *job, const view *of, int64_t task) {
  const int32_t axis = of->rank - 2;
  const int64_t first = task % job->groups * LANES;
  char *start =
      address_of(of->at) + offset_within(task / job->groups, axis, of->shape, of->strides);
  return (lines){start + first * of->strides[axis], of->strides[axis], of->strides[axis + 1],
                 least_of(LANES, of->shape[axis] - first), of->shape[axis + 1]};
}

/* Element i goes to to[i * stride]. */
static void read_lines(vec *to, int64_t stride, lines from) {
  int64_t i = 0;
  for (; from.step == SIZE && from.count > 1 && i < from.length; i += LANES) {
    const int64_t width = least_of(LANES, from.length - i);
    vec square[LANES];
    UNROLLED for (int k = 0; k < LANES; k++) square[k] =
        load_some(from.start + least_of(k, from.count - 1) * from.line + i * SIZE, width);
    transpose(square);
    UNROLLED for (int k = 0; k < LANES; k++) {
      if (k < width) to[(i + k) * stride] = square[k];
    }
  }
  for (; i < from.length; i++) {
    const char *at = from.start + i * from.step;
    vec x = splat(load_real(at));
    if (from.line == SIZE) {
      x = load_some(at, from.count);
    } else if (from.line && from.count > 1) {
      UNROLLED for (int k = 1; k < LANES; k++) x[k] =
          load_real(at + least_of(k, from.count - 1) * from.line);
    }
    to[i * stride] = x;
  }
}

/* Element i comes from from[places[i]]. */
static void write_lines(lines to, const vec *from, const int32_t *places) {
  int64_t i = 0;
  for (; to.step == SIZE && to.count > 1 && i < to.length; i += LANES) {
    const int64_t width = least_of(LANES, to.length - i);
    vec square[LANES];
    UNROLLED for (int k = 0; k < LANES; k++) square[k] = from[places[i + least_of(k, width - 1)]];
    transpose(square);
    UNROLLED for (int k = 0; k < LANES; k++) {
      if (k < to.count) store_some(to.start + k * to.line + i * SIZE, square[k], width);
    }
  }
  for (; i < to.length; i++) {
    char *at = to.start + i * to.step;
    if (to.line == SIZE) {
      store_some(at, from[places[i]], to.count);
    } else {
      for (int64_t k = 0; k < to.count; k++) store_real(at + k * to.line, from[places[i]][k]);
    }
  }
}

/* Which vector holds the real part of each result. The inverse is the transform read backwards. */
static void find_places(const fourier_job *job, int32_t *places, const int32_t *order) {
  const int64_t points = job->points, parts = job->length / points;
  if (job->form != FOURIER_TO_REALS) {
    for (int64_t k = 0; k <= points; k++) places[k] = 2 * order[k];
    return;
  }
  for (int64_t n = 0; n < points; n++) {
    for (int part = 0; part < parts; part++)
      places[n * parts + part] = 2 * order[n ? points - n : 0] + part;
  }
}

static bool fourier_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const fourier_job *job = untyped;
  const int64_t points = job->points;
  const bool is_packed = points < job->length;
  pair *x = (pair *)scratch, *spare = x + points + 1;
  int32_t *order = (int32_t *)(spare + points + 1), *places = order + points + 1;
  const root_table roots = {address_of(job->roots->at), job->roots->strides[0],
                            job->roots->strides[1]};
  find_order(order, points);
  find_places(job, places, order);
  for (int64_t task = first; task < end; task++) {
    const bool packs = is_packed && job->form == FOURIER_OF_REALS;
    read_lines(&x->re, packs ? 1 : 2, lines_of(job, &job->from[0], task));
    if (!packs) read_lines(&x->im, 2, lines_of(job, &job->from[1], task));
    if (job->form == FOURIER_TO_REALS && is_packed) {
      x[0] = (pair){x[0].re * 2, splat(0)}, x[points] = (pair){x[points].re * 2, splat(0)};
      untangle(x, points, roots, NULL);
    } else if (job->form == FOURIER_TO_REALS) {
      x[0].im = splat(0);
      for (int64_t k = points / 2 + 1; k < points; k++) x[k] = (pair){0};
    }
    transform(x, 1, points, every(job->length / points, roots), spare);
    if (packs) {
      x[points] = x[0];
      untangle(x, points, roots, order);
    }
    write_lines(lines_of(job, &job->to[0], task), &x->re, places);
    write_lines(lines_of(job, &job->to[1], task), &x->im, places);
  }
  return true;
}
