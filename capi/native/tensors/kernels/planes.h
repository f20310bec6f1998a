/* Copies two axes, touching nothing outside them. */
#pragma once

#include "vectors.h"

/* The first `count` lanes in the opposite order. */
INLINE vec reversed(vec x, ptrdiff_t count) {
#if defined(SIMD_AVX512)
  return X86(permutex2var)(x, (__m512i)((real_bits)(count - 1) - lane_numbers()), x);
#else
  vec y;
  UNROLLED for (int i = 0; i < LANES; i++) y[i] = x[(count - 1 - i) & (LANES - 1)];
  return y;
#endif
}

/* Each body is written once, for constant values of these two. */
typedef struct {
  int converting, plain_nans;
} manner;

INLINE vec finished(manner how, vec x) { return how.plain_nans ? with_plain_nans(x) : x; }

INLINE vec fetch(manner how, const char *from, ptrdiff_t count) {
  vec x;
  if (how.converting) {
    other_vec other = {0};
    if (count == LANES) {
      memcpy(&other, from, sizeof other);
    } else {
      memcpy(&other, from, count * sizeof(other_real));
    }
    x = __builtin_convertvector(other, vec);
  } else {
    x = load_some(from, count);
  }
  return finished(how, x);
}

INLINE void copy_one(manner how, char *to, const char *from) {
  if (how.converting || how.plain_nans) {
    other_real other;
    if (how.converting) memcpy(&other, from, sizeof other);
    real x = how.converting ? (real)other : load_real(from);
    if (how.plain_nans && __builtin_expect(x != x, 0)) x = NAN;
    store_real(to, x);
  } else {
    memcpy(to, from, SIZE);
  }
}

INLINE void transpose_square(manner how, char *to, ptrdiff_t to_line, const char *from,
                             ptrdiff_t from_step, ptrdiff_t lines, ptrdiff_t length) {
  vec square[LANES];
  UNROLLED for (int k = 0; k < LANES; k++, from += from_step) {
    square[k] = k < length ? fetch(how, from, lines) : (vec){0};
  }
  transpose(square);
  UNROLLED for (int k = 0; k < LANES; k++, to += to_line) {
    if (k < lines) store_some(to, square[k], length);
  }
}

INLINE void transpose_plane(manner how, plane p) {
  for (ptrdiff_t i = 0; i < p.length; i += LANES) {
    for (ptrdiff_t line = 0; line < p.lines; line += LANES) {
      const ptrdiff_t lines = least_of(p.lines - line, LANES),
                      length = least_of(p.length - i, LANES);
      const char *from = p.from + line * p.from_line + i * p.from_step;
      char *to = p.to + line * p.to_line + i * SIZE;
      if (lines == LANES && length == LANES) {
        transpose_square(how, to, p.to_line, from, p.from_step, LANES, LANES);
      } else {
        transpose_square(how, to, p.to_line, from, p.from_step, lines, length);
      }
    }
  }
}

/* Two lines of the source become the even and the odd elements of the target. */
INLINE ptrdiff_t interleave(manner how, plane p) {
  ptrdiff_t line = 0;
  for (; line + LANES <= p.lines; line += LANES) {
    const char *from = p.from + line * p.from_line;
    vec low, high;
    zip(fetch(how, from, LANES), fetch(how, from + p.from_step, LANES), &low, &high);
    store(p.to + line * 2 * SIZE, low);
    store(p.to + (line * 2 + LANES) * SIZE, high);
  }
  return line;
}

enum { ANY_STEP = 3 };

/* Copies to adjacent elements from ones that lie `step` elements apart: 1, 0, -1 or 2. With
 * ANY_STEP it takes whole vectors only. */
INLINE vec fetch_apart(manner how, const plane *p, ptrdiff_t i, ptrdiff_t count, const int step) {
  const char *from = p->from;
  if (step == ANY_STEP) {
    bits x;
    UNROLLED for (int k = 0; k < LANES; k++) x[k] =
        ((bits)spread(from + (i + k) * p->from_step))[0];
    return finished(how, (vec)x);
  }
  if (step == 1) return fetch(how, from + i * (how.converting ? sizeof(other_real) : SIZE), count);
  if (step == 0) return finished(how, spread(from));
  if (step == -1) return reversed(fetch(how, from - (i + count - 1) * SIZE, count), count);
  const ptrdiff_t span = 2 * count - 1;
  from += 2 * i * SIZE;
  return finished(how, evens(load_some(from, least_of(span, LANES)),
                             load_part(from + VECTOR_BYTES, most_of(span - LANES, 0))));
}

/* The last vector of a line overlaps its neighbour. So does the first of a long one, to align the
 * others. */
INLINE void copy_lines(manner how, plane p, const int step) {
  const ptrdiff_t last = p.length - LANES;
  /* Short lines that adjoin go in whole vectors, each over the end of the one before. */
  const bool adjoin = last < 0 && p.to_line == p.length * SIZE && p.to != p.from;
  for (; adjoin && p.lines >= LANES; p.lines--, p.to += p.to_line, p.from += p.from_line) {
    store(p.to, fetch_apart(how, &p, 0, p.length, step));
  }
  for (; last < 0 && p.lines > 0; p.lines--, p.to += p.to_line, p.from += p.from_line) {
    store_part(p.to, fetch_apart(how, &p, 0, p.length, step), p.length);
  }
  for (; p.lines > 0; p.lines--, p.to += p.to_line, p.from += p.from_line) {
    const ptrdiff_t first = last < 8 * LANES ? 0 : -(uintptr_t)p.to % VECTOR_BYTES / SIZE;
    if (first) store(p.to, fetch_apart(how, &p, 0, LANES, step));
    _Pragma("GCC unroll 2") for (ptrdiff_t i = first; i < last; i += LANES) {
      store(p.to + i * SIZE, fetch_apart(how, &p, i, LANES, step));
    }
    store(p.to + last * SIZE, fetch_apart(how, &p, last, LANES, step));
  }
}

/* Whether one line of adjacent elements has a NaN. It may also say so of two infinities. */
INLINE bool may_have_nans(const char *line, ptrdiff_t length) {
  vec sums[4] = {0};
  ptrdiff_t i = 0;
  for (; i + 4 * LANES <= length; i += 4 * LANES) {
    UNROLLED for (int k = 0; k < 4; k++) sums[k] += load(line + (i + k * LANES) * SIZE);
  }
  for (; i < length; i += LANES) sums[0] += load_part(line + i * SIZE, least_of(length - i, LANES));
  const vec sum = sums[0] + sums[1] + (sums[2] + sums[3]);
  return any(sum != sum);
}

INLINE void copy_plane(manner how, plane p) {
  const bool is_in_place =
      p.to == p.from && p.lines == 1 && p.to_step == SIZE && p.from_step == SIZE;
  if (how.plain_nans && !how.converting && is_in_place && !may_have_nans(p.from, p.length)) return;
  const ptrdiff_t unit = how.converting ? sizeof(other_real) : SIZE;
  if (p.to_step == SIZE && p.from_step != unit && p.from_step && p.from_line == unit) {
    if (p.lines >= LANES / 4 + 1 && p.length >= LANES / 4 + 1) return transpose_plane(how, p);
    if (p.length == 2 && p.to_line == 2 * SIZE) {
      ptrdiff_t done = interleave(how, p);
      p.to += done * p.to_line, p.from += done * p.from_line, p.lines -= done;
    }
  }
  const int has_vectors = p.to_step == SIZE && (p.from_step == unit || !p.from_step);
  if (p.length < (HAS_MASKS && has_vectors && !how.converting ? 2 : 4) && p.lines > p.length) {
    p = (plane){p.to,    p.from,    p.length,    p.to_step, p.from_step,
                p.lines, p.to_line, p.from_line, 0,         0};
  }
  if (p.to_step == SIZE && p.length > 0) {
    if (p.from_step == unit) return copy_lines(how, p, 1);
    if (!how.converting && p.from_step == 0) return copy_lines(how, p, 0);
    if (!how.converting && p.from_step == -SIZE) return copy_lines(how, p, -1);
    if (!how.converting && p.from_step == 2 * SIZE) return copy_lines(how, p, 2);
    if (!how.converting && p.length >= LANES) return copy_lines(how, p, ANY_STEP);
  }
  for (; p.lines > 0; p.lines--, p.to += p.to_line, p.from += p.from_line) {
    _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < p.length; i++) {
      copy_one(how, p.to + i * p.to_step, p.from + i * p.from_step);
    }
  }
}

#define DEFINE_PLANE(converting, plain_nans)                           \
  static void plane_##converting##_##plain_nans(const plane *shared) { \
    copy_plane((manner){converting, plain_nans}, *shared);             \
  }
DEFINE_PLANE(0, 0)
DEFINE_PLANE(0, 1)
DEFINE_PLANE(1, 0)
DEFINE_PLANE(1, 1)
