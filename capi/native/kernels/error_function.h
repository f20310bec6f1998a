/* The error function and its kin. */
#pragma once

#include "exponentials.h"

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
  static const real tail_bits[] = {-1,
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
      at_least(polynomial(magnitude(x), tail_bits, COUNT_OF(tail_bits)), splat(-EXPONENT_BIAS));
  vec shifted = exponent + EXPONENT_ROUNDER;
  vec tail = polynomial(exponent - (shifted - EXPONENT_ROUNDER), power, COUNT_OF(power)) *
             power_of_two(shifted);
  return choose(x < 0, tail, 1 - tail);
#else
  return vector_erfc(x * -M_SQRT1_2) * 0.5;
#endif
}
