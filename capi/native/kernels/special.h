/* The logarithm of the gamma function, its first two derivatives, and the inverse of erf. They are
 * long and rare, so they are not inlined. */
#pragma once

#include "angles.h"
#include "exponentials.h"

#define RARE static __attribute__((noinline, unused))

/* From here on, so many terms of Stirling's series are exact. */
enum { STIRLING_START = BY_KIND(6, 10), STIRLING_TERMS = BY_KIND(3, 8) };

/* clang-format off */
#define BERNOULLI(X)                                                                         \
  {X(1. / 6, 2), X(-1. / 30, 4), X(1. / 42, 6), X(-1. / 30, 8), X(5. / 66, 10),              \
   X(-691. / 2730, 12), X(7. / 6, 14), X(-3617. / 510, 16)}
/* clang-format on */

/* The sine of pi times the distance of x from the nearest whole number, or its cosine. */
INLINE vec sine_of_half_turns(vec x, int is_cosine) {
  return shifted_sine((x - vector_round(x)) * (real)M_PI, is_cosine);
}

INLINE vec positive_lgamma(vec x) {
  /* A Chebyshev fit of lgamma(2 + t) / t within 1/2 of 0. */
  static const real fit[] = {
#if REAL_BITS == 32
      0.422784343,   0.32246703,     -0.0673532657, 0.0205812394, -0.00736642185,
      0.00288196556, -0.00131256238, 0.000563159199
#else
      0.42278433509846713,
      0.3224670334241132,
      -0.06735230105319565,
      0.02058080842778338,
      -0.007385551028935545,
      0.002890510330865901,
      -0.0011927539009983087,
      0.0005096695196526673,
      -0.00022315497746292723,
      9.945761692157133e-05,
      -4.4923727564247656e-05,
      2.050601970174762e-05,
      -9.45628851510172e-06,
      4.3828545383846665e-06,
      -1.9743106888421067e-06,
      9.242852225162277e-07,
      -5.811277768921246e-07,
      2.7475390051909663e-07
#endif
  };
#define TERM(bernoulli, n) bernoulli / (n * (n - 1))
  static const real series[] = BERNOULLI(TERM);
#undef TERM
  const vec whole = vector_round(x), t = x - whole;
  vec product = choose(whole < 2, choose(whole < 1, x * (x + 1), x), splat(1));
  UNROLLED for (int k = 2; k < STIRLING_START; k++) product =
      choose(whole > (real)k, product * (t + (real)k), product);
  const vec logarithm = vector_log(choose(x > STIRLING_START, x, product)), inverse = 1 / x;
  const vec near =
      multiply_add(t, polynomial(t, fit, COUNT_OF(fit)), choose(whole < 2, -logarithm, logarithm));
  const vec tail = multiply_add(inverse, polynomial(inverse * inverse, series, STIRLING_TERMS),
                                splat(0.41893853320467274)); /* (log(2 pi) - 1) / 2 */
  return choose(x > STIRLING_START, multiply_add(x - (real)0.5, logarithm - 1, tail), near);
}

/* Of the magnitude. */
RARE vec vector_lgamma(vec x) {
  const vec value = positive_lgamma(magnitude(x));
  if (!any(x < 0)) return value;
  /* Near 0 the product would underflow, and the value is that of -x. */
  const vec sine = magnitude(x * sine_of_half_turns(x, 0)) * (real)M_1_PI;
  const vec mirrored = choose(x > (real)-INFINITY, -vector_log(sine) - value, -x);
  return choose(x < -1 / LIFT, choose(sine == 0, splat(INFINITY), mirrored), value);
}

/* The sum of 1 / (x + k), or of its squares, over the steps that take a small x to *raised. */
INLINE vec steps_to_stirling(vec x, int squares, vec *raised) {
  vec numerator = splat(1), denominator = squares ? x * x : x;
  UNROLLED for (int k = 1; k < STIRLING_START; k++) {
    const vec step = x + (real)k, factor = squares ? step * step : step;
    numerator = multiply_add(numerator, factor, denominator);
    denominator *= factor;
  }
  *raised = choose(x < STIRLING_START, x + STIRLING_START, x);
  return choose(x < STIRLING_START, numerator / denominator, splat(0));
}

/* Of a derivative's series, over the power of `inverse` that its second term has. */
INLINE vec beyond_first_term(vec inverse, const real *series) {
  return multiply_add(inverse, polynomial(inverse * inverse, series, STIRLING_TERMS), splat(0.5));
}

RARE vec vector_digamma(vec x) {
#define TERM(bernoulli, n) bernoulli / n
  static const real series[] = BERNOULLI(TERM);
#undef TERM
  vec y;
  const vec steps = steps_to_stirling(choose(x < 0, 1 - x, x), 0, &y), inverse = 1 / y;
  const vec value =
      multiply_add(-inverse, beyond_first_term(inverse, series), vector_log(y)) - steps;
  if (!any(x < 0)) return value;
  const vec sine = sine_of_half_turns(x, 0);
  const vec mirrored = value - sine_of_half_turns(x, 1) * (real)M_PI / sine;
  return choose(x < 0, choose(sine == 0, splat(NAN), mirrored), value);
}

RARE vec vector_trigamma(vec x) {
#define TERM(bernoulli, n) bernoulli
  static const real series[] = BERNOULLI(TERM);
#undef TERM
  vec y;
  const vec steps = steps_to_stirling(choose(x < 0, 1 - x, x), 1, &y), inverse = 1 / y;
  const vec value =
      multiply_add(inverse * inverse, beyond_first_term(inverse, series), inverse) + steps;
  if (!any(x < 0)) return value;
  const vec ratio = (real)M_PI / sine_of_half_turns(x, 0);
  return choose(x < 0, multiply_add(ratio, ratio, -value), value);
}

/* Chebyshev fits of erfinv(x) / x: in w = -log(1 - x^2) up to 6.25, and beyond that in its root. */
RARE vec vector_erfinv(vec x) {
  static const real middle[] = {
#if REAL_BITS == 32
      1.65365456,      0.240158181,     -0.00603368315,  -0.000740698709,
      0.000186759402,  -1.38870197e-05, -1.37997428e-06, 4.25662791e-07,
      -2.56528767e-08, -4.60764651e-09, 6.98368073e-10
#else
      1.6536545626831027,
      0.2401581824255883,
      -0.00603367087142785,
      -0.000740702534154477,
      0.00018673420802464837,
      -1.3882523394405318e-05,
      -1.3654691850603575e-06,
      4.234788173782339e-07,
      -2.9070382262927266e-08,
      -4.11266082002324e-09,
      1.0512181539804128e-09,
      -5.414287198084716e-11,
      -1.2976885526532075e-11,
      2.6304834740560442e-12,
      -8.118399443074353e-14,
      -4.001237735091896e-14,
      6.596407712420834e-15,
      -4.0282154327661744e-17,
      -1.3016928016796445e-16,
      1.557432024623325e-17,
      1.150022252066253e-18,
      -3.4996044354754177e-19,
      -1.113483769832702e-21,
      3.240704459379902e-21
#endif
  };
  static const real tail[] = {
#if REAL_BITS == 32
      3.08388563,     1.00525891,     0.00536979629,  -0.0037477055, 0.00249976901,
      -0.00171910894, 0.000941320403, -0.000269658331
#else
      3.0838856104922208,     1.0052589676941592,      0.0053709145535581985,
      -0.0037512085075638536, 0.0024914420976198813,   -0.0016882755561681802,
      0.0009532893521118177,  -0.0003550375186306976,  2.4031363245440546e-05,
      6.828484052292924e-05,  -4.731952918337189e-05,  1.2475343474376931e-05,
      2.9273722115986924e-06, -4.013946398190292e-06,  1.4958263152984917e-06,
      1.832399988132858e-08,  -2.6860975725571463e-07, 9.071950571029922e-08,
      -3.8310399460724116e-10
#endif
  };
  const vec w = -vector_log((1 - x) * (1 + x));
  vec ratio = polynomial(w - (real)3.125, middle, COUNT_OF(middle));
  if (!any(w > (real)6.25)) return x * ratio;
  const vec root = square_root(w);
  ratio = choose(w > (real)6.25, polynomial(root - (real)3.25, tail, COUNT_OF(tail)), ratio);
#if REAL_BITS == 64
  static const real far[] = {
      4.849906401408584,       1.010300464864545,       -0.0001387193183248255,
      -0.0002150301198148579,  7.599527675769882e-05,   -1.9681770815436097e-05,
      4.526064998728326e-06,   -9.930290441871534e-07,  2.2899464943450092e-07,
      -6.755616019784414e-08,  2.9170970449459194e-08,  -1.525715265887932e-08,
      7.587217837904935e-09,   -3.467126227019342e-09,  1.525825643806404e-09,
      -4.4096299584703284e-10, -3.1779249500753725e-11, 4.387724935342498e-11};
  ratio = choose(w > 16, polynomial(root - 5, far, COUNT_OF(far)), ratio);
#endif
  return x * choose(w == (real)INFINITY, w, ratio);
}
