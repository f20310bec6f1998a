/* The codes of the elementwise functions, as plans hold them. Each has up to three operands. */
#pragma once

/* clang-format off */
#define REAL_MAPS(X)                                                                           \
  X(add) X(sub) X(mul) X(div) X(maximum) X(minimum) X(less) X(less_equal) X(equal) X(not_equal)  \
  X(multiply_add) X(where) X(neg) X(abs) X(sqrt) X(floor) X(round) X(exp) X(expm1) X(log)        \
  X(log1p) X(sin) X(cos) X(tanh) X(sigmoid) X(erf) X(erfc) X(relu) X(leaky_relu) X(elu) X(silu)  \
  X(gelu) X(gelu_tanh) X(softplus) X(pow) X(fmod) X(atan2) X(hypot) X(tan) X(asin) X(acos)       \
  X(atan) X(sinh) X(cosh) X(asinh) X(acosh) X(atanh) X(log2) X(log10)                        \
  X(to_float16) X(to_bfloat16) X(exp2) X(lgamma) X(digamma) X(trigamma) X(erfinv)
/* clang-format on */

#define MAP_CODE(name) MAP_##name,
enum { REAL_MAPS(MAP_CODE) MAP_OPS };
#undef MAP_CODE
