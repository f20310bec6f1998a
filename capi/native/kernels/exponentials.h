/* Exponentials, logarithms, powers and the hyperbolic functions. */
#pragma once

#include "functions.h"

/* log(2) in two parts, of which the first multiplies an exponent exactly. */
static const real LOG2_HIGH = BY_KIND(0x1.62ep-1, 0x1.62e42ffp-1);
static const real LOG2_LOW = BY_KIND(0x1.0bfbe8e7bcd5ep-15, -0x1.718432a1b0e26p-35);

/* 2^n, where `shifted` is n + EXPONENT_ROUNDER. The ends of the range give 0 and infinity. */
#define EXPONENT_ROUNDER (ROUNDER + EXPONENT_BIAS)
INLINE vec power_of_two(vec shifted) { return (vec)((bits)shifted << FRACTION_BITS); }

/* The r for which exp(x) = exp(r) * power_of_two(*shifted). */
INLINE vec exp_remainder(vec x, vec *shifted) {
  *shifted = multiply_add(x, splat(M_LOG2E), splat(EXPONENT_ROUNDER));
  vec exponent = *shifted - EXPONENT_ROUNDER;
  return multiply_add(exponent, splat(-LOG2_LOW), multiply_add(exponent, splat(-LOG2_HIGH), x));
}

/* These three take a remainder. In real32 their coefficients are minimax fits. */
INLINE vec exp_from_second_term(vec r) {
  static const real series[] = {
#if REAL_BITS == 32
      0.499999981, 0.166665432, 0.0416672018, 0.00836658113, 0.00138825112
#else
      1. / 2,         1. / 6,         1. / 24,     1. / 120,     1. / 720,
      1. / 5040,      1. / 40320,     1. / 362880, 1. / 3628800, 1. / 39916800,
      1. / 479001600, 1. / 6227020800
#endif
  };
  return polynomial(r, series, COUNT_OF(series));
}

INLINE vec small_expm1(vec r) { return multiply_add(r * r, exp_from_second_term(r), r); }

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

/* Beyond these limits, exp(x) is 0 or infinite. */
INLINE vec within_exp_limits(vec x) {
  return at_most(at_least(x, splat(BY_KIND(-105, -746))), splat(EXP_OVERFLOW));
}

/* fraction * power_of_two(shifted), also where that power alone would be out of range. */
INLINE vec scaled(vec fraction, vec shifted) {
#if defined(SIMD_AVX512)
  return X86(scalef)(fraction, shifted - EXPONENT_ROUNDER);
#else
  /* The first half is exact, so this too rounds once. */
  vec half = round_small((shifted - EXPONENT_ROUNDER) * (real)0.5);
  return fraction * power_of_two(half + EXPONENT_ROUNDER) * power_of_two(shifted - half);
#endif
}

INLINE vec vector_exp(vec x) {
  vec shifted;
#if !defined(SIMD_AVX512)
  if (__builtin_expect(!any(magnitude(x) > EXP_RANGE), 1)) {
    vec fraction = small_exp(exp_remainder(x, &shifted));
    return fraction * power_of_two(shifted);
  }
#endif
  vec fraction = small_exp(exp_remainder(within_exp_limits(x), &shifted));
  return scaled(fraction, shifted);
}

/* A whole number gives its power exactly. */
INLINE vec vector_exp2(vec x) {
  vec limited = at_most(at_least(x, splat(BY_KIND(-151, -1076))), splat(EXPONENT_BIAS + 1));
  vec shifted = limited + EXPONENT_ROUNDER, remainder = limited - (shifted - EXPONENT_ROUNDER);
  return scaled(small_expm1(remainder * (real)M_LN2) + 1, shifted);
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

INLINE vec vector_expm1(vec x) {
  return with_sign_of(x, choose(x > EXPM1_RANGE, vector_exp(x), bounded_expm1(x)));
}

/* ---- Logarithms ---- */

/* The m between sqrt(1/2) and sqrt(2) for which a positive x is m * 2^*exponent. */
INLINE vec log_remainder(vec x, vec *exponent) {
  bits subnormal = (bits)(x < LEAST_NORMAL), one = (bits)splat(1);
  vec normal = choose(subnormal, x * LIFT, x);
  bits biased = ((bits)normal + (one - (bits)splat(M_SQRT1_2))) >> FRACTION_BITS;
  *exponent = (vec)(biased + (bits)splat(ROUNDER)) -
              choose(subnormal, splat(EXPONENT_ROUNDER + LIFT_BITS), splat(EXPONENT_ROUNDER));
  return (vec)((bits)normal - (biased << FRACTION_BITS) + one);
}

/* Of such an m, as 2 atanh((m - 1) / (m + 1)). */
INLINE vec small_log(vec m) {
  static const real atanh_series[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                      2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
  vec s = (m - 1) / (m + 1), square = s * s;
  return multiply_add(s * square, polynomial(square, atanh_series, BY_KIND(4, 10)), s + s);
}

/* `usual` where x is positive and finite, and elsewhere what every logarithm of x is. */
INLINE vec log_or_limit(vec x, vec usual) {
  usual = choose(x < (real)INFINITY, usual, x);
  return choose(x > 0, usual, choose(x == 0, splat(-INFINITY), splat(NAN)));
}

/* To the base in which the logarithm of e is `of_e`, and that of 2 has these two parts. */
INLINE vec logarithm(vec x, real of_e, real of_two_high, real of_two_low) {
  vec exponent, sum = small_log(log_remainder(x, &exponent)) * of_e;
  if (of_two_low != 0) sum = multiply_add(exponent, splat(of_two_low), sum);
  return log_or_limit(x, multiply_add(exponent, splat(of_two_high), sum));
}

INLINE vec vector_log(vec x) { return logarithm(x, 1, LOG2_HIGH, LOG2_LOW); }
INLINE vec vector_log2(vec x) { return logarithm(x, M_LOG2E, 1, 0); }
INLINE vec vector_log10(vec x) {
  return logarithm(x, M_LOG10E, BY_KIND(0x1.344p-2, 0x1.34413508p-2),
                   BY_KIND(0x1.3509f79fef312p-18, 0x1.f79fef311f12bp-34));
}

INLINE vec vector_log1p(vec x) {
  vec rounded = x + 1, lost = (x - (rounded - 1)) / rounded;
  return with_sign_of(x, vector_log(rounded) + choose(lost == lost, lost, splat(0)));
}

/* ---- Powers ---- */

/* Of a positive, finite x. A power multiplies its error by up to EXP_OVERFLOW, so the first two
 * terms of 2 atanh(s) = 2 s + s^3 (2/3 + s^2 fit(s^2)) are taken in extended precision. */
INLINE extended extended_log(vec x) {
  static const real fit[] = {
#if REAL_BITS == 32
      0.400001532, 0.285470272, 0.234212274
#else
      0.4000000000000229,  0.2857142857008265,  0.22222222523083153, 0.18181784079366078,
      0.15386771065255895, 0.13256487592160315, 0.1319948248270774
#endif
  };
  const real two_thirds_low = BY_KIND(-0x1.555556p-26, 0x1.5555555555555p-55);
  vec exponent, m = log_remainder(x, &exponent);
  extended divisor = exact_sum(splat(1), m);
  vec inverse = 1 / divisor.high, s = (m - 1) * inverse;
  vec s_excess = multiply_add(s, divisor.low, product_less(s, divisor.high, m - 1)) * inverse;

  extended square = exact_product(s, s), cube = exact_product(square.high, s);
  extended factor =
      exact_sum(splat(2. / 3), square.high * polynomial(square.high, fit, COUNT_OF(fit)));
  extended tail = exact_product(cube.high, factor.high);
  vec low = multiply_add(cube.high, factor.low + two_thirds_low, tail.low);
  low = multiply_add(multiply_add(square.low, s, cube.low), factor.high, low);
  static const real slope[] = {-2, -2, -2};
  low = multiply_add(s_excess, polynomial(square.high, slope, COUNT_OF(slope)), low);

  extended head = exact_sum(exponent * LOG2_HIGH, s + s), sum = exact_sum(head.high, tail.high);
  return exact_sum(sum.high, multiply_add(exponent, splat(LOG2_LOW), head.low + sum.low + low));
}

/* Only its last sum rounds by much, so that a power which is a real, such as 10^3, is exact. */
INLINE vec exp_of_extended(extended x) {
  vec limited = within_exp_limits(x.high);
  vec shifted = multiply_add(limited, splat(M_LOG2E), splat(EXPONENT_ROUNDER));
  vec exponent = shifted - EXPONENT_ROUNDER;
  vec high = multiply_add(exponent, splat(-LOG2_HIGH), limited);
  vec low = multiply_add(exponent, splat(-LOG2_LOW), choose(limited == x.high, x.low, splat(0)));
  vec r = high + low;
  extended head = exact_sum(splat(1), high);
  return scaled(head.high + multiply_add(r * r, exp_from_second_term(r), head.low + low), shifted);
}

INLINE vec vector_pow(vec x, vec y) {
  vec size = magnitude(x);
  extended logarithm = extended_log(size);
  extended product = exact_product(y, log_or_limit(size, logarithm.high));
  product.low = multiply_add(y, logarithm.low, product.low);
  vec power = choose((y == 0) | (size == 1), splat(1), exp_of_extended(product));
  if (!any(sign_of(x))) return power;
  bits is_whole = (bits)(vector_round(y) == y);
  bits is_odd = is_whole & (bits)(vector_round(y * (real)0.5) * 2 != y);
  power = (vec)((bits)power | (sign_of(x) & is_odd));
  return choose(~is_whole & (bits)((x < 0) & (size < (real)INFINITY)), splat(NAN), power);
}

/* ---- Hyperbolic functions ---- */

INLINE vec vector_tanh(vec x) {
  vec grown = expm1_within_range(at_most(magnitude(x) * 2, splat(EXPM1_RANGE)));
  return with_sign_of(x, grown / (grown + 2));
}

/* (exp|x| - less) / 4, which is finite as long as cosh(x) is. */
INLINE vec quarter_of_exp(vec x, real less) {
  vec shifted, size = at_most(magnitude(x), splat(BY_KIND(89.5, 710.5)));
  vec remainder = small_expm1(exp_remainder(size, &shifted)), scale = power_of_two(shifted - 2);
  return multiply_add(remainder, scale, scale - less / 4);
}

INLINE vec vector_sinh(vec x) {
  vec quarter = quarter_of_exp(x, 1);
  vec size = multiply_add(quarter / (quarter + (real)0.25), splat(0.5), quarter + quarter);
  /* A quarter of the least numbers would lose bits. */
  return choose(magnitude(x) < 1 / LIFT, x, with_sign_of(x, size));
}

INLINE vec vector_cosh(vec x) {
  vec quarter = quarter_of_exp(x, 0);
  return multiply_add(quarter, splat(2), (real)0.125 / quarter);
}

/* log(1 + excess). Where `size` is too large to square, that is log(2 size). */
INLINE vec hyperbolic_area(vec size, vec excess) {
  bits is_large = (bits)(size > (real)0x1p60);
  return vector_log1p(choose(is_large, size, excess)) + choose(is_large, splat(M_LN2), splat(0));
}

INLINE vec vector_asinh(vec x) {
  vec size = magnitude(x), root = square_root(multiply_add(x, x, splat(1)));
  return with_sign_of(x, hyperbolic_area(size, size + x * x / (root + 1)));
}

INLINE vec vector_acosh(vec x) {
  vec above = choose(x < 1, splat(NAN), x - 1);
  return hyperbolic_area(x, above + square_root(multiply_add(above, above, above + above)));
}

INLINE vec vector_atanh(vec x) {
  vec size = magnitude(x);
  return with_sign_of(x, vector_log1p((size + size) / (1 - size)) * (real)0.5);
}
