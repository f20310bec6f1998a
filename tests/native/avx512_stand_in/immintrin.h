/* The AVX-512 intrinsics that the kernels use, lane by lane as Intel's guide defines them. With it,
 * the tiles and masks of that kernel set run on a CPU that lacks the instructions. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

typedef long long __m512i __attribute__((vector_size(64)));

#define STAND_IN static __attribute__((unused, noinline))

#define DEFINE_INTRINSICS(kind, type, index_type, lanes, fma, sqrt)                               \
  typedef type vector_##kind __attribute__((vector_size(64)));                                    \
  STAND_IN vector_##kind _mm512_fmadd_##kind(vector_##kind a, vector_##kind b, vector_##kind c) { \
    for (int i = 0; i < lanes; i++) a[i] = fma(a[i], b[i], c[i]);                                 \
    return a;                                                                                     \
  }                                                                                               \
  STAND_IN vector_##kind _mm512_max_##kind(vector_##kind a, vector_##kind b) {                    \
    for (int i = 0; i < lanes; i++) a[i] = a[i] > b[i] ? a[i] : b[i];                             \
    return a;                                                                                     \
  }                                                                                               \
  STAND_IN vector_##kind _mm512_min_##kind(vector_##kind a, vector_##kind b) {                    \
    for (int i = 0; i < lanes; i++) a[i] = a[i] < b[i] ? a[i] : b[i];                             \
    return a;                                                                                     \
  }                                                                                               \
  STAND_IN vector_##kind _mm512_sqrt_##kind(vector_##kind a) {                                    \
    for (int i = 0; i < lanes; i++) a[i] = sqrt(a[i]);                                            \
    return a;                                                                                     \
  }                                                                                               \
  STAND_IN vector_##kind _mm512_scalef_##kind(vector_##kind a, vector_##kind b) {                 \
    for (int i = 0; i < lanes; i++) a[i] = b[i] == b[i] ? ldexp(a[i], floor(b[i])) : b[i];        \
    return a;                                                                                     \
  }                                                                                               \
  STAND_IN vector_##kind _mm512_permutex2var_##kind(vector_##kind a, __m512i order,               \
                                                    vector_##kind b) {                            \
    index_type indices[lanes];                                                                    \
    vector_##kind result;                                                                         \
    memcpy(indices, &order, sizeof indices);                                                      \
    for (int i = 0; i < lanes; i++) result[i] = (indices[i] & lanes ? b : a)[indices[i] % lanes]; \
    return result;                                                                                \
  }                                                                                               \
  STAND_IN vector_##kind _mm512_maskz_loadu_##kind(unsigned mask, const void *from) {             \
    type result[lanes] = {0};                                                                     \
    vector_##kind whole;                                                                          \
    for (int i = 0; i < lanes; i++) {                                                             \
      if (mask >> i & 1) memcpy(&result[i], (const char *)from + i * sizeof(type), sizeof(type)); \
    }                                                                                             \
    memcpy(&whole, result, sizeof whole);                                                         \
    return whole;                                                                                 \
  }                                                                                               \
  STAND_IN unsigned _mm512_mask_cmplt_##kind##_mask(unsigned mask, vector_##kind a,               \
                                                    vector_##kind b) {                            \
    for (int i = 0; i < lanes; i++) mask &= ~(!(a[i] < b[i]) << i);                               \
    return mask;                                                                                  \
  }                                                                                               \
  STAND_IN void _mm512_mask_storeu_##kind(void *to, unsigned mask, vector_##kind a) {             \
    for (int i = 0; i < lanes; i++) {                                                             \
      if (mask >> i & 1) memcpy((char *)to + i * sizeof(type), (type *)&a + i, sizeof(type));     \
    }                                                                                             \
  }

DEFINE_INTRINSICS(ps, float, uint32_t, 16, fmaf, sqrtf)
DEFINE_INTRINSICS(pd, double, uint64_t, 8, fma, sqrt)

STAND_IN unsigned _mm512_test_epi32_mask(__m512i a, __m512i b) {
  uint32_t both[16], mask = 0;
  a &= b;
  memcpy(both, &a, sizeof both);
  for (int i = 0; i < 16; i++) mask |= (both[i] != 0) << i;
  return mask;
}

STAND_IN __m512i _mm512_permutex2var_epi32(__m512i a, __m512i order, __m512i b) {
  return (__m512i)_mm512_permutex2var_ps((vector_ps)a, order, (vector_ps)b);
}

STAND_IN unsigned _mm512_cmpgt_epu32_mask(__m512i a, __m512i b) {
  typedef uint32_t words __attribute__((vector_size(64)));
  unsigned mask = 0;
  for (int i = 0; i < 16; i++) mask |= (((words)a)[i] > ((words)b)[i]) << i;
  return mask;
}
