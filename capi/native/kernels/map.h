/* The elementwise functions of a plan. */
#pragma once

#include "angles.h"
#include "error_function.h"
#include "exponentials.h"
#include "halves.h"
#include "kernels.h"
#include "special.h"

#define MAP(name, result)                      \
  INLINE vec map_##name(vec a, vec b, vec c) { \
    (void)b, (void)c;                          \
    return result;                             \
  }

INLINE vec over_one_plus_exp(vec numerator, vec x) { return numerator / one_plus_exp(x); }

/* clang-format off */
MAP(add, a + b)
MAP(sub, a - b)
MAP(mul, a * b)
MAP(div, a / b)
MAP(maximum, if_equal(b, b, at_least(a, b), b))
MAP(minimum, if_equal(b, b, at_most(a, b), b))
/* Truth values are the reals 1 and 0. */
MAP(less, if_less(a, b, splat(1), splat(0)))
MAP(less_equal, if_at_most(a, b, splat(1), splat(0)))
MAP(equal, if_equal(a, b, splat(1), splat(0)))
MAP(not_equal, if_equal(a, b, splat(0), splat(1)))
MAP(multiply_add, multiply_add(a, b, c))
MAP(where, if_equal(a, splat(0), c, b))
MAP(neg, -a)
MAP(abs, magnitude(a))
MAP(sqrt, square_root(a))
MAP(floor, vector_floor(a))
MAP(round, vector_round(a))
MAP(exp, vector_exp(a))
MAP(exp2, vector_exp2(a))
MAP(expm1, vector_expm1(a))
MAP(log, vector_log(a))
MAP(log1p, vector_log1p(a))
MAP(sin, shifted_sine(a, 0))
MAP(cos, shifted_sine(a, 1))
MAP(tanh, vector_tanh(a))
MAP(sigmoid, over_one_plus_exp(splat(1), -a))
MAP(erf, vector_erf(a))
MAP(erfc, vector_erfc(a))
MAP(relu, at_least(a, splat(0)))
MAP(leaky_relu, if_less(splat(0), a, a, a * b))
MAP(elu, choose(a > 0, a, bounded_expm1(a) * b))
MAP(silu, over_one_plus_exp(a, -a))
MAP(gelu, a * normal_distribution(a))
MAP(gelu_tanh, over_one_plus_exp(a, (a + a * a * a * (real)0.044715) * (real)(-M_SQRT2 * M_2_SQRTPI)))
MAP(softplus, choose(a * b > c, a, vector_log1p(vector_exp(a * b)) / b))
MAP(pow, vector_pow(a, b))
MAP(fmod, vector_fmod(a, b))
MAP(atan2, vector_atan2(a, b))
MAP(hypot, vector_hypot(a, b))
MAP(tan, vector_tan(a))
MAP(asin, vector_asin(a))
MAP(acos, vector_acos(a))
MAP(atan, vector_atan(a))
MAP(sinh, vector_sinh(a))
MAP(cosh, vector_cosh(a))
MAP(asinh, vector_asinh(a))
MAP(acosh, vector_acosh(a))
MAP(atanh, vector_atanh(a))
MAP(log2, vector_log2(a))
MAP(log10, vector_log10(a))
MAP(to_float16, nearest_float16(a))
MAP(to_bfloat16, nearest_bfloat16(a))
MAP(lgamma, vector_lgamma(a))
MAP(digamma, vector_digamma(a))
MAP(trigamma, vector_trigamma(a))
MAP(erfinv, vector_erfinv(a))
/* clang-format on */
