/* The trigonometric functions and their inverses. */
#pragma once

#include "functions.h"

/* An angle, as whole quarter turns and a rest within an eighth of a turn of 0. */
typedef struct {
  bits quarters; /* only the last two bits count */
  vec rest;
} reduced_angle;

/* Up to this size, the parts of pi / 2 below multiply a count of quarter turns exactly. */
static const real NEAR_ANGLE = BY_KIND(8192, 1048576);

/* Redoes the lanes beyond that, in integers. Of x * 2 / pi only two bits before the point matter,
 * and 126 after it are enough for the real64 that lies nearest to a multiple of pi / 2. */
static __attribute__((noinline, unused)) void reduce_far_angles(const vec *angles,
                                                                reduced_angle *into) {
  /* The first word is the whole part. */
  static const uint64_t two_over_pi[] = {0,
                                         0xa2f9836e4e441529,
                                         0xfc2757d1f534ddc0,
                                         0xdb6295993c439041,
                                         0xfe5163abdebbc561,
                                         0xb7246e3a424dd2e0,
                                         0x06492eea09d1921c,
                                         0xfe1deb1cb129a73e,
                                         0xe88235f52ebb4484,
                                         0xe99c7026b45f7e41,
                                         0x3991d639835339f4,
                                         0x9c845f8bbdf9283b,
                                         0x1ff897ffde05980f,
                                         0xef2f118b5a0a6d1f,
                                         0x6d367ecf27cb09b7,
                                         0x4f463f669e5fea2d,
                                         0x7527bac7ebe5f17b,
                                         0x3d0739f78a5292ea,
                                         0x6bfb5fb11f8d5d08,
                                         0x56033046fc7b6bab};
  typedef unsigned __int128 wide;
  const real_bits leading_bit = (real_bits)1 << FRACTION_BITS;
  const vec sizes = magnitude(*angles);
  for (int lane = 0; lane < LANES; lane++) {
    if (!(sizes[lane] > NEAR_ANGLE && sizes[lane] < INFINITY)) continue;
    const real_bits word = ((bits)sizes)[lane];
    const uint64_t significand = word % leading_bit + leading_bit;
    const unsigned first_bit = (word >> FRACTION_BITS) - EXPONENT_BIAS - FRACTION_BITS + 62;
    const uint64_t *words = two_over_pi + first_bit / 64;
    wide products[3];
    UNROLLED for (int i = 0; i < 3; i++) {
      const uint64_t window = ((wide)words[i] << 64 | words[i + 1]) << first_bit % 64 >> 64;
      products[i] = (wide)window * significand;
    }
    wide turns = (products[0] << 64) + products[1] + (products[2] >> 64);
    if ((*angles)[lane] < 0) turns = -turns;
    into->quarters[lane] = (turns + ((wide)1 << 125)) >> 126;
    const double rest =
        (double)(int64_t)(turns >> 62) + (double)(int64_t)((uint64_t)turns << 2 >> 2) * 0x1p-62;
    into->rest[lane] = rest * (M_PI_2 * 0x1p-64);
  }
}

INLINE reduced_angle reduce_angle(vec x) {
  static const real quarter_turn[] = {
      BY_KIND(0x1.92p0, 0x1.921fb544p0), BY_KIND(0x1.fb4p-12, 0x1.0b4611a6p-34),
      BY_KIND(0x1.444p-24, 0x1.3198a2ep-69), BY_KIND(0x1.68c234p-39, 0x1.b839a252049c1p-104)};
  vec shifted = x * (real)M_2_PI + ROUNDER, turns = shifted - ROUNDER, rest = x;
  UNROLLED for (int i = 0; i < COUNT_OF(quarter_turn); i++) {
    rest = multiply_add(turns, splat(-quarter_turn[i]), rest);
  }
  if (__builtin_expect(any(magnitude(x) > NEAR_ANGLE), 0)) {
    /* Copies, so that the usual case stays in registers. */
    const vec angles = x;
    reduced_angle far = {(bits)shifted, rest};
    reduce_far_angles(&angles, &far);
    return far;
  }
  return (reduced_angle){(bits)shifted, rest};
}

/* These two take such a rest. */
INLINE vec small_sine(vec r) {
  static const real series[] = {
      -1. / 6,        1. / 120,        -1. / 5040,          1. / 362880,
      -1. / 39916800, 1. / 6227020800, -1. / 1307674368000, 1. / 355687428096000};
  return with_sign_of(r, multiply_add(r * (r * r), polynomial(r * r, series, BY_KIND(4, 8)), r));
}

INLINE vec small_cosine(vec r) {
  static const real series[] = {1,
                                -1. / 2,
                                1. / 24,
                                -1. / 720,
                                1. / 40320,
                                -1. / 3628800,
                                1. / 479001600,
                                -1. / 87178291200,
                                1. / 20922789888000};
  return polynomial(r * r, series, BY_KIND(6, 9));
}

/* sin(x + quarters * pi / 2) */
INLINE vec shifted_sine(vec x, real_bits quarters) {
  reduced_angle angle = reduce_angle(x);
  bits quadrant = angle.quarters + quarters;
  vec y = choose((quadrant & 1) != 0, small_cosine(angle.rest), small_sine(angle.rest));
  return (vec)((bits)y ^ ((quadrant & 2) << (REAL_BITS - 2)));
}

INLINE vec vector_tan(vec x) {
  reduced_angle angle = reduce_angle(x);
  vec sine = small_sine(angle.rest), cosine = small_cosine(angle.rest);
  bits is_odd = (bits)((angle.quarters & 1) != 0);
  return choose(is_odd, -cosine, sine) / choose(is_odd, sine, cosine);
}

/* ---- Inverses. Their coefficients are minimax fits. ---- */

/* Of t from 0 to 1, or of 1 / t where `is_steep`. */
INLINE vec arctangent(vec t, bits is_steep) {
  static const real fit[] = {
#if REAL_BITS == 32
      -0.333331527, 0.199937726,   -0.14211053,  0.106659957, -0.0755219526,
      0.0432116389, -0.0163677934, 0.00292065904
#else
      -0.33333333333331859,   0.19999999999755004,    -0.14285714271333991,   0.11111110678728241,
      -0.090909012350743259,  0.076922129272435266,   -0.066658603391983017,  0.058773076448007491,
      -0.05239232503694407,   0.046739481211932586,   -0.040926348172324216,  0.034067751003381424,
      -0.025826716099077629,  0.016977953544545236,   -0.0091844967086269802, 0.0038559406804861711,
      -0.0011640589839980817, 0.00022301949006272903, -2.0258247879309931e-5
#endif
  };
  vec angle = multiply_add(t * (t * t), polynomial(t * t, fit, COUNT_OF(fit)), t);
  return choose(is_steep, (real)M_PI_2 - angle, angle);
}

INLINE vec vector_atan(vec x) {
  vec size = magnitude(x);
  return with_sign_of(x, arctangent(at_most(size, 1 / size), (bits)(size > 1)));
}

INLINE vec vector_atan2(vec y, vec x) {
  vec rise = magnitude(y), run = magnitude(x);
  bits is_steep = (bits)(rise > run);
  vec t = choose(is_steep, run, rise) / choose(is_steep, rise, run);
  /* Two zeros or two infinities have no quotient. */
  t = choose(rise == run, choose(rise == 0, rise, splat(1)), t);
  vec angle = arctangent(t, is_steep);
  return with_sign_of(y, choose(sign_of(x) != 0, (real)M_PI - angle, angle));
}

/* asin|x| up to |x| = 1/2. Beyond, where the series is slow, it is acos|x|. */
INLINE vec lesser_arc(vec x, bits *is_beyond) {
  static const real fit[] = {
#if REAL_BITS == 32
      0.166667539, 0.0749524173, 0.0454771045, 0.0241475717, 0.042218619
#else
      0.16666666666665383,
      0.075000000003430406,
      0.044642856823489524,
      0.030381959330854444,
      0.022371753534688177,
      0.01735977091723274,
      0.013884600435676698,
      0.012173266271802926,
      0.006510909034037195,
      0.019573757587114919,
      -0.016293848129057531,
      0.031958816937297979
#endif
  };
  vec size = magnitude(x);
  *is_beyond = (bits)(size > (real)0.5);
  vec square = choose(*is_beyond, (1 - size) * (real)0.5, x * x);
  vec first = choose(*is_beyond, square_root(square) * 2, size);
  return multiply_add(first * square, polynomial(square, fit, COUNT_OF(fit)), first);
}

INLINE vec vector_asin(vec x) {
  bits is_beyond;
  vec arc = lesser_arc(x, &is_beyond);
  return with_sign_of(x, choose(is_beyond, (real)M_PI_2 - arc, arc));
}

INLINE vec vector_acos(vec x) {
  bits is_beyond;
  vec arc = lesser_arc(x, &is_beyond);
  return choose(is_beyond, choose(x < 0, (real)M_PI - arc, arc),
                (real)M_PI_2 - with_sign_of(x, arc));
}
