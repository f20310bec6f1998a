/* Copies two axes, touching nothing outside them. */
#pragma once

#include "kernels/simd.h"
#include "tensors/jobs.h"

/* The first `count` elements of a vector, from 0 to LANES. Other lanes load as 0. */
#if defined(SIMD_AVX512)
INLINE vec load_part(const char *from, ptrdiff_t count) {
  return X86(maskz_loadu)((1u << count) - 1, from);
}
INLINE void store_part(char *to, vec x, ptrdiff_t count) {
  X86(mask_storeu)(to, (1u << count) - 1, x);
}
#elif defined(SIMD_AVX2)
INLINE __m256i first_lanes(ptrdiff_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count * (SIZE / 4)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
INLINE vec load_part(const char *from, ptrdiff_t count) {
  return X86(maskload)((const real *)from, first_lanes(count));
}
/* A masked store takes AMD's cores several times as long as these. */
INLINE void store_part(char *to, vec x, ptrdiff_t count) {
  const ptrdiff_t bytes = count * SIZE;
  if (bytes == VECTOR_BYTES) {
    store(to, x);
    return;
  }
  __m128i rest = _mm256_castsi256_si128((__m256i)x);
  if (bytes & 16) {
    memcpy(to, &rest, 16);
    rest = _mm256_extracti128_si256((__m256i)x, 1);
  }
  if (bytes & 8) {
    memcpy(to + (bytes & 16), &rest, 8);
    rest = _mm_srli_si128(rest, 8);
  }
  if (bytes & 4) memcpy(to + (bytes & 24), &rest, 4);
}
#else
INLINE vec load_part(const char *from, ptrdiff_t count) {
  vec x = {0};
  for (int i = 0; i < LANES; i++) x[i] = i < count ? load_real(from + i * SIZE) : 0;
  return x;
}
INLINE void store_part(char *to, vec x, ptrdiff_t count) {
  for (int i = 0; i < count && i < LANES; i++) store_real(to + i * SIZE, x[i]);
}
#endif

/* Unlike `splat`, it keeps the bits of an integer. */
INLINE vec spread(const char *from) {
  real_bits value;
  memcpy(&value, from, sizeof value);
  return (vec)(value + (bits){0});
}

INLINE bits lane_numbers(void) {
  bits numbers;
  UNROLLED for (int i = 0; i < LANES; i++) numbers[i] = i;
  return numbers;
}

/* The even elements of two vectors. */
INLINE vec evens(vec a, vec b) {
#if defined(SIMD_AVX512)
  return X86(permutex2var)(a, (__m512i)(lane_numbers() * 2), b);
#else
  vec x;
  UNROLLED for (int i = 0; i < LANES; i++) x[i] =
      2 * i < LANES ? a[2 * i % LANES] : b[2 * i % LANES];
  return x;
#endif
}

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
    x = count == LANES ? load(from) : load_part(from, count);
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
