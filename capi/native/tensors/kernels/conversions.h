/* Copies that convert between reals, integers and truth values, for the common pairs. */
#pragma once

#include "kernels/functions.h"
#include "vectors.h"

/* What int64 cannot hold becomes its least value, as in torch on x86. */
INLINE vec within_int64(vec x) { return choose(magnitude(x) < (real)0x1p63, x, splat(-0x1p63)); }

#define AS_IT_IS(x) x
#define AS_TRUTH(x) (((x) != 0) & 1)
#define REAL_DTYPE BY_KIND(FERRULE_REAL32, FERRULE_REAL64)

/* A name, the target's dtype and type, the source's, and what is done to a vector first. */
/* clang-format off */
#define CONVERSIONS(X)                                                          \
  X(real_to_int64, FERRULE_INT64, int64_t, REAL_DTYPE, real, within_int64)      \
  X(int64_to_real, REAL_DTYPE, real, FERRULE_INT64, int64_t, AS_IT_IS)          \
  X(real_to_bool, FERRULE_BOOL, int8_t, REAL_DTYPE, real, AS_TRUTH)             \
  X(bool_to_real, REAL_DTYPE, real, FERRULE_BOOL, int8_t, AS_TRUTH)             \
  IF_WIDE(X(int64_to_bool, FERRULE_BOOL, int8_t, FERRULE_INT64, int64_t, AS_TRUTH)) \
  IF_WIDE(X(int32_to_int64, FERRULE_INT64, int64_t, FERRULE_INT32, int32_t, AS_IT_IS))
/* clang-format on */

#define CONVERT(count, to, to_type, from, from_type, prepare)                     \
  {                                                                               \
    typedef to_type target __attribute__((vector_size(LANES * sizeof(to_type)))); \
    from_type x __attribute__((vector_size(LANES * sizeof(from_type)))) = {0};    \
    memcpy(&x, from, count * sizeof(from_type));                                  \
    const target y = __builtin_convertvector(prepare(x), target);                 \
    memcpy(to, &y, count * sizeof(to_type));                                      \
  }

/* The last vector of a line overlaps the one before. */
#define DEFINE_CONVERSION(name, to_dtype, to_type, from_dtype, from_type, prepare)              \
  static void name(const plane *shared) {                                                       \
    plane p = *shared;                                                                          \
    const bool has_vectors =                                                                    \
        p.length >= LANES && p.to_step == sizeof(to_type) && p.from_step == sizeof(from_type);  \
    for (; p.lines > 0; p.lines--, p.to += p.to_line, p.from += p.from_line) {                  \
      for (ptrdiff_t i = 0; has_vectors && i < p.length; i += LANES) {                          \
        const ptrdiff_t at = least_of(i, p.length - LANES);                                     \
        CONVERT(LANES, p.to + at * sizeof(to_type), to_type, p.from + at * sizeof(from_type),   \
                from_type, prepare)                                                             \
      }                                                                                         \
      for (ptrdiff_t i = 0; !has_vectors && i < p.length; i++) {                                \
        CONVERT(1, p.to + i * p.to_step, to_type, p.from + i * p.from_step, from_type, prepare) \
      }                                                                                         \
    }                                                                                           \
  }
CONVERSIONS(DEFINE_CONVERSION)

static plane_kernel *conversion_for(int32_t to, int32_t from) {
#define MATCH_CONVERSION(name, to_dtype, to_type, from_dtype, from_type, prepare) \
  if (to == to_dtype && from == from_dtype) return name;
  CONVERSIONS(MATCH_CONVERSION)
  return NULL;
}
