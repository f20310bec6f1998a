/* Copies two axes, touching nothing outside them. */
#pragma once

#include "vectors.h"

/* Each body is written once, for constant values of these two. */
typedef struct {
  int converting, plain_nans;
} manner;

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
  return how.plain_nans ? choose(x == x, x, splat(NAN)) : x;
}

INLINE void copy_one(manner how, char *to, const char *from) {
  if (how.converting || how.plain_nans) {
    other_real other;
    if (how.converting) memcpy(&other, from, sizeof other);
    real x = how.converting ? (real)other : load_real(from);
    store_real(to, how.plain_nans && x != x ? NAN : x);
  } else {
    memcpy(to, from, SIZE);
  }
}

INLINE void transpose_plane(manner how, plane p) {
  for (ptrdiff_t i = 0; i < p.length; i += LANES) {
    for (ptrdiff_t line = 0; line < p.lines; line += LANES) {
      const ptrdiff_t lines = least_of(p.lines - line, LANES),
                      length = least_of(p.length - i, LANES);
      const char *from = p.from + line * p.from_line + i * p.from_step;
      char *to = p.to + line * p.to_line + i * SIZE;
      vec square[LANES];
      UNROLLED for (int k = 0; k < LANES; k++) {
        square[k] = k < length ? fetch(how, from + k * p.from_step, lines) : (vec){0};
      }
      transpose(square);
      UNROLLED for (int k = 0; k < LANES; k++) {
        if (k < lines) store_part(to + k * p.to_line, square[k], length);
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

INLINE void copy_plane(manner how, plane p) {
  const ptrdiff_t unit = how.converting ? sizeof(other_real) : SIZE;
  const int is_bitwise = !how.converting && !how.plain_nans;
  if (p.to_step == SIZE && p.from_step != unit && p.from_line == unit) {
    if (p.lines >= LANES / 4 + 1 && p.length >= LANES / 4 + 1) {
      transpose_plane(how, p);
      return;
    }
    if (p.length == 2 && p.to_line == 2 * SIZE) {
      ptrdiff_t done = interleave(how, p);
      p.to += done * p.to_line, p.from += done * p.from_line, p.lines -= done;
    }
  }
  if (p.length < 4 && p.lines > p.length) {
    p = (plane){p.to,    p.from,    p.length,    p.to_step, p.from_step,
                p.lines, p.to_line, p.from_line, 0,         0};
  }
  for (ptrdiff_t line = 0; line < p.lines; line++, p.to += p.to_line, p.from += p.from_line) {
    ptrdiff_t i = 0;
    if (p.to_step == SIZE && p.from_step == unit) {
      for (; i + LANES <= p.length; i += LANES) {
        store(p.to + i * SIZE, fetch(how, p.from + i * unit, LANES));
      }
      if (i < p.length && i > 0) {
        i = p.length - LANES; /* a last, whole vector overlaps the one before */
        store(p.to + i * SIZE, fetch(how, p.from + i * unit, LANES));
      } else if (i < p.length) {
        store_part(p.to + i * SIZE, fetch(how, p.from + i * unit, p.length - i), p.length - i);
      }
      continue;
    }
    if (is_bitwise && p.to_step == SIZE && p.from_step == 0) {
      for (; i + LANES <= p.length; i += LANES) store(p.to + i * SIZE, spread(p.from));
    } else if (is_bitwise && p.to_step == SIZE && p.from_step == 2 * SIZE) {
      for (; i + LANES <= p.length; i += LANES) {
        const char *from = p.from + i * 2 * SIZE;
        store(p.to + i * SIZE, evens(load(from), load_part(from + VECTOR_BYTES, LANES - 1)));
      }
    }
    for (; i < p.length; i++) copy_one(how, p.to + i * p.to_step, p.from + i * p.from_step);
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
