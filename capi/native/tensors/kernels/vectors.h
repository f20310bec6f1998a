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
      const vec a = vectors[i], b = vectors[i + half];
      vec low, high;
#if defined(SIMD_AVX2)
      /* Crossing between the halves of a register is slow, so it is done only once. */
      low = half == LANES / 2 ? X86(permute2f128)(a, b, 0x20) : X86(unpacklo)(a, b);
      high = half == LANES / 2 ? X86(permute2f128)(a, b, 0x31) : X86(unpackhi)(a, b);
#else
      zip(a, b, &low, &high);
#endif
      vectors[i] = combine(low, high, low);
    }
  }
  return vectors[0];
}
