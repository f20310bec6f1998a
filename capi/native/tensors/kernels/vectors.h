/* Parts of vectors, and their lanes. */
#pragma once

#include "kernels/simd.h"
#include "tensors/jobs.h"

/* Integers are int64, which the kernels for real64 serve. */
#if REAL_BITS == 64
#define IF_WIDE(...) __VA_ARGS__
#else
#define IF_WIDE(...)
#endif

typedef BY_KIND(int32_t, int64_t) integers __attribute__((vector_size(VECTOR_BYTES)));
#define SIGNED(x) ((integers)(x))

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

/* The same, but quicker if `count` is known to be LANES. */
INLINE vec load_some(const char *from, ptrdiff_t count) {
  return count == LANES ? load(from) : load_part(from, count);
}
INLINE void store_some(char *to, vec x, ptrdiff_t count) {
  count == LANES ? store(to, x) : store_part(to, x, count);
}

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

/* A sum along a line takes the order that the widest vectors give it, so that all kernel sets
 * agree. A narrower set holds such a vector in parts. */
enum { PARTS = 64 / VECTOR_BYTES, WIDE_LANES = PARTS * LANES };

/* How many of a wide vector's first `count` lanes lie in this part. */
INLINE ptrdiff_t lanes_in_part(ptrdiff_t count, int part) {
  return PARTS == 1 ? count : most_of(least_of(count - part * LANES, LANES), 0);
}

/* The first halvings of `combine_lanes`, for vector `i`. */
INLINE vec combine_parts(elementwise *combine, vec parts[PARTS][LANES], int i) {
  UNROLLED for (int half = PARTS / 2; half; half /= 2) {
    UNROLLED for (int p = 0; p < half; p++) {
      parts[p][i] = combine(parts[p][i], parts[p + half][i], parts[p][i]);
    }
  }
  return parts[0][i];
}

/* Lane i of the result combines the lanes of vector i, each in the same halving order. */
INLINE vec combine_lanes(elementwise *combine, vec vectors[LANES]) {
  UNROLLED for (int half = LANES / 2; half; half /= 2) {
    UNROLLED for (int i = 0; i < half; i++) {
      vec low, high;
      zip(vectors[i], vectors[i + half], &low, &high);
      vectors[i] = combine(low, high, low);
    }
  }
  return vectors[0];
}
