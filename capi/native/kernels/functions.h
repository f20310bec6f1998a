/* Elementary functions on vectors, good to a few units in the last place. Lanes never interact. */
#pragma once

#include <float.h>

#include "simd.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

enum { FRACTION_BITS = BY_KIND(23, 52), EXPONENT_BIAS = BY_KIND(127, 1023) };

/* Adding this rounds a small number to an integer, which then stands in the low bits. */
static const real ROUNDER = BY_KIND(0x1.8p23, 0x1.8p52);

/* log(2) in two parts, of which the first multiplies an exponent exactly. */
static const real LOG2_HIGH = BY_KIND(0x1.62ep-1, 0x1.62e42ffp-1);
static const real LOG2_LOW = BY_KIND(0x1.0bfbe8e7bcd5ep-15, -0x1.718432a1b0e26p-35);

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

/* Halves go to the even neighbour. */
INLINE vec vector_round(vec x) {
  const real whole = BY_KIND(0x1p23, 0x1p52);
  vec size = magnitude(x);
  return choose(size < whole, with_sign_of(x, (size + whole) - whole), x);
}

INLINE vec vector_floor(vec x) {
  vec nearest = vector_round(x);
  return choose(nearest > x, nearest - 1, nearest);
}

/* 2^n, where `shifted` is n + EXPONENT_ROUNDER. The ends of the range give 0 and infinity. */
#define EXPONENT_ROUNDER (ROUNDER + EXPONENT_BIAS)
INLINE vec power_of_two(vec shifted) { return (vec)((bits)shifted << FRACTION_BITS); }

/* The r for which exp(x) = exp(r) * power_of_two(*shifted). */
INLINE vec exp_remainder(vec x, vec *shifted) {
  *shifted = multiply_add(x, splat(M_LOG2E), splat(EXPONENT_ROUNDER));
  vec exponent = *shifted - EXPONENT_ROUNDER;
  return multiply_add(exponent, splat(-LOG2_LOW), multiply_add(exponent, splat(-LOG2_HIGH), x));
}

/* These two take a remainder. In real32 their coefficients are minimax fits. */
INLINE vec small_expm1(vec r) {
  static const real series[] = {
#if REAL_BITS == 32
      0.499999981, 0.166665432, 0.0416672018, 0.00836658113, 0.00138825112
#else
      1. / 2,         1. / 6,         1. / 24,     1. / 120,     1. / 720,
      1. / 5040,      1. / 40320,     1. / 362880, 1. / 3628800, 1. / 39916800,
      1. / 479001600, 1. / 6227020800
#endif
  };
  return multiply_add(r * r, polynomial(r, series, COUNT_OF(series)), r);
}

INLINE vec small_exp(vec r) {
#if REAL_BITS == 32
  static const real fit[] = {1, 0.999999705, 0.499991461, 0.166676401, 0.0418983957, 0.00829023049};
  return polynomial(r, fit, COUNT_OF(fit));
#else
  return small_expm1(r) + 1;
#endif
}

/* Within this, exp(x) is a normal number; a little beyond it, power_of_two is infinite. */
static const real EXP_RANGE = BY_KIND(87, 708), EXP_OVERFLOW = BY_KIND(88.9, 709.9);

INLINE vec vector_exp(vec x) {
  vec shifted;
#if !defined(SIMD_AVX512)
  if (__builtin_expect(!any(magnitude(x) > EXP_RANGE), 1)) {
    vec fraction = small_exp(exp_remainder(x, &shifted));
    return fraction * power_of_two(shifted);
  }
#endif
  x = at_most(at_least(x, splat(BY_KIND(-105, -746))), splat(EXP_OVERFLOW));
  vec fraction = small_exp(exp_remainder(x, &shifted));
#if defined(SIMD_AVX512)
  return X86(scalef)(fraction, shifted - EXPONENT_ROUNDER);
#else
  /* Scaling in two halves reaches subnormal numbers and infinity, and is as exact as one. */
  vec half = round_small((shifted - EXPONENT_ROUNDER) * (real)0.5);
  return fraction * power_of_two(half + EXPONENT_ROUNDER) * power_of_two(shifted - half);
#endif
}

/* 1 + exp(x), which is infinite a little early. */
INLINE vec one_plus_exp(vec x) {
  vec shifted;
  x = at_most(at_least(x, splat(-EXP_RANGE)), splat(EXP_OVERFLOW));
  vec fraction = small_exp(exp_remainder(x, &shifted));
  return multiply_add(fraction, power_of_two(shifted), splat(1));
}

/* Beyond this, exp(x) and 1 are too far apart to add in either precision. */
static const real EXPM1_RANGE = 40;

INLINE vec expm1_within_range(vec x) {
  vec shifted, remainder = small_expm1(exp_remainder(x, &shifted)), scale = power_of_two(shifted);
  return multiply_add(remainder, scale, scale - 1);
}

/* expm1 of `x` limited to that range. */
INLINE vec bounded_expm1(vec x) {
  return expm1_within_range(at_most(at_least(x, splat(-EXPM1_RANGE)), splat(EXPM1_RANGE)));
}

INLINE vec vector_expm1(vec x) { return choose(x > EXPM1_RANGE, vector_exp(x), bounded_expm1(x)); }

INLINE vec vector_tanh(vec x) {
  vec grown = expm1_within_range(at_most(magnitude(x) * 2, splat(EXPM1_RANGE)));
  return with_sign_of(x, grown / (grown + 2));
}

INLINE vec vector_log(vec x) {
  static const real atanh_series[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                      2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
  bits subnormal = (bits)(x < BY_KIND(FLT_MIN, DBL_MIN));
  vec normal = choose(subnormal, x * (real)0x1p60, x);
  /* Splits it into 2^exponent * m, with m between sqrt(1/2) and sqrt(2). */
  bits one = (bits)splat(1);
  bits biased = ((bits)normal + (one - (bits)splat(M_SQRT1_2))) >> FRACTION_BITS;
  vec m = (vec)((bits)normal - (biased << FRACTION_BITS) + one);
  vec exponent = (vec)(biased + (bits)splat(ROUNDER)) - (ROUNDER + EXPONENT_BIAS);
  exponent = choose(subnormal, exponent - 60, exponent);

  vec s = (m - 1) / (m + 1), square = s * s;
  vec sum = multiply_add(s * square, polynomial(square, atanh_series, BY_KIND(4, 10)), s + s);
  sum = multiply_add(exponent, splat(LOG2_LOW), sum);
  sum = multiply_add(exponent, splat(LOG2_HIGH), sum);
  sum = choose(x < (real)INFINITY, sum, x);
  return choose(x > 0, sum, choose(x == 0, splat(-INFINITY), splat(NAN)));
}

INLINE vec vector_log1p(vec x) {
  vec rounded = x + 1, lost = (x - (rounded - 1)) / rounded;
  return vector_log(rounded) + choose(lost == lost, lost, splat(0));
}

/* sin(x + quarters * pi / 2), where `quarters` is 0 or 1. */
INLINE vec shifted_sine(vec x, int quarters) {
  static const real sine[] = {
      -1. / 6,        1. / 120,        -1. / 5040,          1. / 362880,
      -1. / 39916800, 1. / 6227020800, -1. / 1307674368000, 1. / 355687428096000};
  static const real cosine[] = {1,
                                -1. / 2,
                                1. / 24,
                                -1. / 720,
                                1. / 40320,
                                -1. / 3628800,
                                1. / 479001600,
                                -1. / 87178291200,
                                1. / 20922789888000};
  /* pi / 2 in parts that multiply a count of quarter turns exactly, up to `reach`. */
  static const real quarter_turn[] = {
      BY_KIND(0x1.92p0, 0x1.921fb544p0), BY_KIND(0x1.fb4p-12, 0x1.0b4611a6p-34),
      BY_KIND(0x1.444p-24, 0x1.3198a2ep-69), BY_KIND(0x1.68c234p-39, 0x1.b839a252049c1p-104)};
  const real reach = BY_KIND(8192, 1048576);

  vec shifted = x * (real)M_2_PI + ROUNDER, turns = shifted - ROUNDER, r = x;
  UNROLLED for (int i = 0; i < COUNT_OF(quarter_turn); i++) {
    r = multiply_add(turns, splat(-quarter_turn[i]), r);
  }
  vec square = r * r;
  bits quadrant = (bits)shifted + (real_bits)quarters;
  vec y = choose((quadrant & 1) != 0, polynomial(square, cosine, BY_KIND(6, 9)),
                 multiply_add(r * square, polynomial(square, sine, BY_KIND(4, 8)), r));
  y = (vec)((bits)y ^ ((quadrant & 2) << (REAL_BITS - 2)));
  if (any(magnitude(x) > reach)) {
    for (int lane = 0; lane < LANES; lane++) {
      if (fabs(x[lane]) > reach) y[lane] = quarters ? cos(x[lane]) : sin(x[lane]);
    }
  }
  return y;
}

INLINE vec vector_erfc(vec x) {
  /* A Chebyshev fit of erfc(x) * exp(x^2) / t for x >= 0, in 2t - 1, where t = 3 / (3 + x). */
  static const real fit[] = {
#if REAL_BITS == 32
      0.35800235,      0.294464804,     0.196740396,     0.103489792,   0.0398620355, 0.00893669325,
      -0.000460680726, -0.000994821514, -0.000112544195, 7.19478818e-05
#else
      0.35800230236277991,
      0.29446481772329453,
      0.19674278570136949,
      0.1034890873001889,
      0.039842587095659528,
      0.0089424115414935383,
      -0.0004041388738382599,
      -0.0010113540003986608,
      -0.00018276991508258444,
      9.2259282733655321e-05,
      3.5853927500006909e-05,
      -1.0132730174040267e-05,
      -5.8238685841007772e-06,
      1.5831303440440469e-06,
      9.2260374184242687e-07,
      -3.3314597870270045e-07,
      -1.3725325306312533e-07,
      7.8182233342080876e-08,
      1.667106728097079e-08,
      -1.7222715872994848e-08,
      -1.1971203723870318e-09,
      2.9626149638389826e-09,
      3.7197079664167949e-12,
      -2.8159509281076503e-10
#endif
  };
  vec t = 3 / (magnitude(x) + 3);
  vec tail = t * polynomial(t + t - 1, fit, COUNT_OF(fit)) * vector_exp(-x * x);
  return choose(x < 0, 2 - tail, tail);
}

INLINE vec vector_erf(vec x) {
  static const real taylor[] = {1,           -1. / 3,       1. / 10,       -1. / 42,
                                1. / 216,    -1. / 1320,    1. / 9360,     -1. / 75600,
                                1. / 685440, -1. / 6894720, 1. / 76204800, -1. / 918086400};
  vec size = magnitude(x);
  vec near_zero = size * (real)M_2_SQRTPI * polynomial(x * x, taylor, BY_KIND(7, 12));
  return with_sign_of(x, choose(size < (real)0.5, near_zero, 1 - vector_erfc(size)));
}

/* The standard normal distribution function. In real32 it is good to rounding beside 1, as torch's
 * is, but not beside its own small values. */
INLINE vec normal_distribution(vec x) {
#if REAL_BITS == 32
  /* Minimax fits of the binary logarithm of the tail beyond |x|, and of 2^x within 1/2 of 0. */
  static const real logarithm[] = {-1,
                                   -1.15110847,
                                   -0.459169378,
                                   -0.0526442669,
                                   0.00731842944,
                                   -0.000361170104,
                                   -8.24807971e-05,
                                   1.55491018e-05,
                                   -7.05944499e-07};
  static const real power[] = {
      1, 0.693146976, 0.240222404, 0.0555073504, 0.0096716203, 0.00132645924};
  vec exponent =
      at_least(polynomial(magnitude(x), logarithm, COUNT_OF(logarithm)), splat(-EXPONENT_BIAS));
  vec shifted = exponent + EXPONENT_ROUNDER;
  vec tail = polynomial(exponent - (shifted - EXPONENT_ROUNDER), power, COUNT_OF(power)) *
             power_of_two(shifted);
  return choose(x < 0, tail, 1 - tail);
#else
  return vector_erfc(x * -M_SQRT1_2) * 0.5;
#endif
}
