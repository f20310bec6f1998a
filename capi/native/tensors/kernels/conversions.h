/* Copies that convert between reals, integers and truth values, for the common pairs. */
#pragma once

#include "kernels/functions.h"
#include "vectors.h"

/* What is done to a vector before it converts, and to one element. What int64 cannot hold becomes
 * its least value, as in torch on x86. */
#define AS_IT_IS_VECTOR(x) x
#define AS_IT_IS_ELEMENT(x) x
#define AS_TRUTH_VECTOR(x) (((x) != 0) & 1)
#define AS_TRUTH_ELEMENT(x) ((x) != 0)
#define WITHIN_INT64_VECTOR(x) choose(magnitude(x) < (real)0x1p63, x, splat(-0x1p63))
#define WITHIN_INT64_ELEMENT(x) (fabs(x) < 0x1p63 ? (x) : -0x1p63)
#define REAL_DTYPE BY_KIND(FERRULE_REAL32, FERRULE_REAL64)

/* A name, the target's dtype and type, the source's, and what is done first. */
/* clang-format off */
#define CONVERSIONS(X)                                                                          \
  X(real_to_int64, FERRULE_INT64, int64_t, REAL_DTYPE, real, WITHIN_INT64)                      \
  X(int64_to_real, REAL_DTYPE, real, FERRULE_INT64, int64_t, AS_IT_IS)                          \
  X(real_to_bool, FERRULE_BOOL, int8_t, REAL_DTYPE, real, AS_TRUTH)                             \
  X(bool_to_real, REAL_DTYPE, real, FERRULE_BOOL, int8_t, AS_TRUTH)                             \
  IF_WIDE(X(int64_to_bool, FERRULE_BOOL, int8_t, FERRULE_INT64, int64_t, AS_TRUTH))             \
  IF_WIDE(X(int32_to_int64, FERRULE_INT64, int64_t, FERRULE_INT32, int32_t, AS_IT_IS))          \
  IF_WIDE(X(int64_to_int32, FERRULE_INT32, int32_t, FERRULE_INT64, int64_t, AS_IT_IS))          \
  IF_WIDE(X(int64_to_int8, FERRULE_INT8, int8_t, FERRULE_INT64, int64_t, AS_IT_IS))             \
  IF_WIDE(X(int64_to_uint8, FERRULE_UINT8, uint8_t, FERRULE_INT64, int64_t, AS_IT_IS))          \
  IF_WIDE(X(uint8_to_int64, FERRULE_INT64, int64_t, FERRULE_UINT8, uint8_t, AS_IT_IS))
/* clang-format on */

#define CONVERT_VECTOR(to, to_type, from, from_type, prepare)                     \
  {                                                                               \
    typedef to_type target __attribute__((vector_size(LANES * sizeof(to_type)))); \
    from_type x __attribute__((vector_size(LANES * sizeof(from_type))));          \
    memcpy(&x, from, sizeof x);                                                   \
    const target y = __builtin_convertvector(prepare##_VECTOR(x), target);        \
    memcpy(to, &y, sizeof y);                                                     \
  }

#define CONVERT_ELEMENT(to, to_type, from, from_type, prepare) \
  {                                                            \
    from_type x;                                               \
    memcpy(&x, from, sizeof x);                                \
    const to_type y = prepare##_ELEMENT(x);                    \
    memcpy(to, &y, sizeof y);                                  \
  }

/* The last vector of a line overlaps the one before. */
#define DEFINE_CONVERSION(name, to_dtype, to_type, from_dtype, from_type, prepare)             \
  static void name(const plane *shared) {                                                      \
    plane p = *shared;                                                                         \
    const bool has_vectors =                                                                   \
        p.length >= LANES && p.to_step == sizeof(to_type) && p.from_step == sizeof(from_type); \
    for (; p.lines > 0; p.lines--, p.to += p.to_line, p.from += p.from_line) {                 \
      for (ptrdiff_t i = 0; has_vectors && i < p.length; i += LANES) {                         \
        const ptrdiff_t at = least_of(i, p.length - LANES);                                    \
        CONVERT_VECTOR(p.to + at * sizeof(to_type), to_type, p.from + at * sizeof(from_type),  \
                       from_type, prepare)                                                     \
      }                                                                                        \
      for (ptrdiff_t i = 0; !has_vectors && i < p.length; i++) {                               \
        CONVERT_ELEMENT(p.to + i * p.to_step, to_type, p.from + i * p.from_step, from_type,    \
                        prepare)                                                               \
      }                                                                                        \
    }                                                                                          \
  }
CONVERSIONS(DEFINE_CONVERSION)

static plane_kernel *conversion_for(int32_t to, int32_t from) {
#define MATCH_CONVERSION(name, to_dtype, to_type, from_dtype, from_type, prepare) \
  if (to == to_dtype && from == from_dtype) return name;
  CONVERSIONS(MATCH_CONVERSION)
  return NULL;
}
