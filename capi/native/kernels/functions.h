/* Signs, rounding, exact arithmetic, and what the elementary functions are built from.
 *
 * All those functions are good to a few units in the last place, and a lane's result never depends
 * on the other lanes. They use only operations that IEEE 754 defines to the bit, so that all sets
 * with a fused multiply-add agree. */
#pragma once

#include <float.h>

#include "simd.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

enum { FRACTION_BITS = BY_KIND(23, 52), EXPONENT_BIAS = BY_KIND(127, 1023) };

/* Adding this rounds a small number to an integer, which then stands in the low bits. */
static const real ROUNDER = BY_KIND(0x1.8p23, 0x1.8p52);

static const real LEAST_NORMAL = BY_KIND(FLT_MIN, DBL_MIN);

INLINE bits sign_of(vec x) { return (bits)x & (bits)splat(-0.0); }
INLINE vec magnitude(vec x) { return (vec)((bits)x ^ sign_of(x)); }
INLINE vec with_sign_of(vec x, vec positive) { return (vec)((bits)positive | sign_of(x)); }

/* By Horner's rule, from the first `count` coefficients in ascending order. */
INLINE vec polynomial(vec x, const real *coefficients, int count) {
  vec sum = splat(coefficients[count - 1]);
  UNROLLED for (int i = count - 2; i >= 0; i--) sum = multiply_add(sum, x, splat(coefficients[i]));
  return sum;
}

INLINE vec round_small(vec x) { return (x + ROUNDER) - ROUNDER; }

#if defined(SIMD_AVX512) && defined(__AVX512F__)
#define ROUNDED(x, way) X86(roundscale)(x, way | _MM_FROUND_NO_EXC)
#elif defined(SIMD_AVX2)
#define ROUNDED(x, way) X86(round)(x, way | _MM_FROUND_NO_EXC)
#endif

/* Halves go to the even neighbour. */
INLINE vec vector_round(vec x) {
#if defined(ROUNDED)
  return ROUNDED(x, _MM_FROUND_TO_NEAREST_INT);
#else
  const real whole = BY_KIND(0x1p23, 0x1p52);
  vec size = magnitude(x);
  return choose(size < whole, with_sign_of(x, (size + whole) - whole), x);
#endif
}

INLINE vec vector_floor(vec x) {
#if defined(ROUNDED)
  return ROUNDED(x, _MM_FROUND_TO_NEG_INF);
#else
  vec nearest = vector_round(x);
  return choose(nearest > x, nearest - 1, nearest);
#endif
}

/* The greatest power of two that is at most |x|, or 0 if x is subnormal. */
INLINE vec leading_power(vec x) { return (vec)((bits)x & (bits)splat(INFINITY)); }

/* Makes any subnormal number normal. */
enum { LIFT_BITS = 60 };
static const real LIFT = (real)(UINT64_C(1) << LIFT_BITS);

/* a * b - c, where the two nearly cancel, as if the product were not rounded. */
INLINE vec product_less(vec a, vec b, vec c) {
#if defined(SIMD_PORTABLE)
  const real_bits upper_half = ~(real_bits)0 << (FRACTION_BITS / 2 + 1);
  vec a_high = (vec)((bits)a & upper_half), a_low = a - a_high;
  vec b_high = (vec)((bits)b & upper_half), b_low = b - b_high;
  return a_high * b_high - c + a_high * b_low + a_low * b_high + a_low * b_low;
#else
  return multiply_add(a, b, -c);
#endif
}

/* A number of about twice the precision, which is the sum of its parts. */
typedef struct {
  vec high, low;
} extended;

INLINE extended exact_product(vec a, vec b) { return (extended){a * b, product_less(a, b, a * b)}; }

/* `larger` may also be 0. */
INLINE extended exact_sum(vec larger, vec smaller) {
  vec sum = larger + smaller;
  return (extended){sum, (larger - sum) + smaller};
}

/* Exact, by long division. Each turn takes as long a quotient as product_less is exact for. */
INLINE vec vector_fmod(vec a, vec b) {
#if defined(SIMD_PORTABLE)
  const real digit = BY_KIND(0x1p-10, 0x1p-24);
#else
  const real digit = BY_KIND(0x1p-21, 0x1p-50);
#endif
  vec divisor = magnitude(b), rest = magnitude(a);
  rest = choose((rest < (real)INFINITY) & (divisor > 0), rest, splat(NAN));
  vec normal = choose(divisor < LEAST_NORMAL, divisor * LIFT, divisor);
  vec significand = (vec)(((bits)normal & ~(bits)splat(INFINITY)) | (bits)splat(1));
  do {
    vec multiple = at_least(divisor, significand * (leading_power(rest) * digit));
    vec less = -product_less(vector_floor(rest / multiple), multiple, rest);
    rest = choose(rest >= divisor, choose(less < 0, less + multiple, less), rest);
  } while (any(rest >= divisor));
  return with_sign_of(a, magnitude(rest));
}

INLINE vec vector_hypot(vec a, vec b) {
  a = magnitude(a), b = magnitude(b);
  /* Scaled so that the squares neither overflow nor vanish. */
  vec scale = at_least(leading_power(at_least(a, b)), splat(LEAST_NORMAL));
  scale = at_most(scale, splat(1 / LEAST_NORMAL));
  vec inverse = (vec)((bits)splat(1) * 2 - (bits)scale), x = a * inverse, y = b * inverse;
  return choose((a == (real)INFINITY) | (b == (real)INFINITY), splat(INFINITY),
                square_root(multiply_add(x, x, y * y)) * scale);
}
