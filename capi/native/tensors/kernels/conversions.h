/* Copies that convert between reals, integers and truth values, for the common pairs. */
#pragma once

#include "kernels/functions.h"
#include "vectors.h"

/* What is done to an element before it converts. What int64 cannot hold becomes its least value, as
 * in torch on x86. */
#define AS_IT_IS(x) x
#define AS_TRUTH(x) ((x) != 0)
#define WITHIN_INT64(x) (BY_KIND(fabsf, fabs)(x) < (real)0x1p63 ? (x) : (real) - 0x1p63)
#define REAL_DTYPE BY_KIND(FERRULE_REAL32, FERRULE_REAL64)

/* A name, the target's dtype and type, the source's, and what is done first. */
/* clang-format off */
#define WITH_INT64(X, name, dtype, type, prepare)                      \
  X(int64_to_##name, dtype, type, FERRULE_INT64, int64_t, prepare)     \
  X(name##_to_int64, FERRULE_INT64, int64_t, dtype, type, prepare)
#define CONVERSIONS(X)                                                 \
  X(real_to_int64, FERRULE_INT64, int64_t, REAL_DTYPE, real, WITHIN_INT64) \
  X(int64_to_real, REAL_DTYPE, real, FERRULE_INT64, int64_t, AS_IT_IS) \
  X(real_to_bool, FERRULE_BOOL, int8_t, REAL_DTYPE, real, AS_TRUTH)    \
  X(bool_to_real, REAL_DTYPE, real, FERRULE_BOOL, int8_t, AS_TRUTH)    \
  IF_WIDE(WITH_INT64(X, truth, FERRULE_BOOL, int8_t, AS_TRUTH))        \
  IF_WIDE(WITH_INT64(X, int32, FERRULE_INT32, int32_t, AS_IT_IS))      \
  IF_WIDE(WITH_INT64(X, int8, FERRULE_INT8, int8_t, AS_IT_IS))         \
  IF_WIDE(WITH_INT64(X, uint8, FERRULE_UINT8, uint8_t, AS_IT_IS))
/* clang-format on */

/* Only AVX-512 and Arm convert vectors of int64. With AVX2 small numbers do so by their sum with a
 * large one, in whose low bits they stand. Returns how many elements that took. */
INLINE ptrdiff_t convert_small(char *to, int32_t to_dtype, const char *from, int32_t from_dtype,
                               ptrdiff_t length) {
  ptrdiff_t i = 0;
#if defined(SIMD_AVX2)
  const __m256d large = _mm256_set1_pd(0x1.8p52);
  for (; from_dtype == REAL_DTYPE && to_dtype == FERRULE_INT64 && i + 4 <= length; i += 4) {
    const real *x = (const real *)from + i;
    const __m256d wide = BY_KIND(_mm256_cvtps_pd(_mm_loadu_ps(x)), _mm256_loadu_pd(x));
    if (_mm256_movemask_pd((__m256d)(wide * wide < 0x1p100)) != 15) break;
    const __m256d sum = _mm256_round_pd(wide, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC) + large;
    _mm256_storeu_si256((__m256i_u *)to + i / 4, (__m256i)sum - (__m256i)large);
  }
  for (; from_dtype == FERRULE_INT64 && to_dtype == REAL_DTYPE && i + 4 <= length; i += 4) {
    const __m256i sum =
        _mm256_add_epi64(_mm256_loadu_si256((const __m256i_u *)from + i / 4), (__m256i)large);
    if (!_mm256_testz_si256(sum ^ (__m256i)large, _mm256_set1_epi64x(-(INT64_C(1) << 52)))) break;
    const __m256d wide = (__m256d)sum - large;
    BY_KIND(_mm_storeu_ps((real *)to + i, _mm256_cvtpd_ps(wide)),
            _mm256_storeu_pd((real *)to + i, wide));
  }
#else
  (void)to, (void)to_dtype, (void)from, (void)from_dtype, (void)length;
#endif
  return i;
}

/* The compiler makes vectors of a line whose steps it knows. */
#define DEFINE_CONVERSION(name, to_dtype, to_type, from_dtype, from_type, prepare)              \
  INLINE void name##_line(char *restrict to, ptrdiff_t to_step, const char *restrict from,      \
                          ptrdiff_t from_step, ptrdiff_t length) {                              \
    typedef to_type target __attribute__((aligned(1), may_alias));                              \
    typedef from_type source __attribute__((aligned(1), may_alias));                            \
    for (ptrdiff_t i = 0; i < length; i++) {                                                    \
      const from_type x = *(const source *)(from + i * from_step);                              \
      *(target *)(to + i * to_step) = prepare(x);                                               \
    }                                                                                           \
  }                                                                                             \
  static void name(const plane *shared) {                                                       \
    for (plane p = *shared; p.lines > 0; p.lines--, p.to += p.to_line, p.from += p.from_line) { \
      if (p.to_step == sizeof(to_type) && p.from_step == sizeof(from_type)) {                   \
        const ptrdiff_t done = convert_small(p.to, to_dtype, p.from, from_dtype, p.length);     \
        name##_line(p.to + done * sizeof(to_type), sizeof(to_type),                             \
                    p.from + done * sizeof(from_type), sizeof(from_type), p.length - done);     \
      } else {                                                                                  \
        name##_line(p.to, p.to_step, p.from, p.from_step, p.length);                            \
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
