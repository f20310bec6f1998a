/* Vectors of `real`, and all that differs between instruction sets.
 *
 * The build defines REAL_BITS and one of SIMD_AVX512, SIMD_AVX2, SIMD_NEON and SIMD_PORTABLE. It
 * also turns off contraction, so that the only fused multiply-adds are those written here.
 */
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")

#if REAL_BITS == 32
typedef float real;
typedef double other_real;
typedef uint32_t real_bits;
#define BY_KIND(real32, real64) real32
#else
typedef double real;
typedef float other_real;
typedef uint64_t real_bits;
#define BY_KIND(real32, real64) real64
#endif

#if defined(SIMD_AVX512)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define REGISTERS 32
#define X86(name) BY_KIND(_mm512_##name##_ps, _mm512_##name##_pd)
#elif defined(SIMD_AVX2)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define REGISTERS 16
#define X86(name) BY_KIND(_mm256_##name##_ps, _mm256_##name##_pd)
#elif defined(SIMD_NEON)
#include <arm_neon.h>
#define VECTOR_BYTES 16
#define REGISTERS 32
#define NEON(name) BY_KIND(name##_f32, name##_f64)
#else
#define VECTOR_BYTES 16
#define REGISTERS 16
#endif

/* Whether a part of a vector loads in one instruction. */
#if defined(X86)
enum { HAS_MASKS = 1 };
#else
enum { HAS_MASKS = 0 };
#endif

enum { SIZE = sizeof(real), LANES = VECTOR_BYTES / SIZE };

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits bits __attribute__((vector_size(VECTOR_BYTES)));
typedef other_real other_vec __attribute__((vector_size(LANES * sizeof(other_real))));

typedef vec elementwise(vec a, vec b, vec c);

INLINE vec splat(real x) { return x - (vec){0}; }

INLINE real load_real(const char *from) {
  real x;
  memcpy(&x, from, sizeof x);
  return x;
}

INLINE void store_real(char *to, real x) { memcpy(to, &x, sizeof x); }

INLINE vec load(const char *from) {
  vec x;
  memcpy(&x, from, sizeof x);
  return x;
}

/* For a vector that several instructions use. GCC would have each of them load it again. */
INLINE vec load_once(const char *from) {
  vec x = load(from);
#if defined(SIMD_AVX2) || (defined(SIMD_AVX512) && defined(__AVX512F__))
  __asm__("" : "+v"(x));
#endif
  return x;
}

INLINE void store(char *to, vec x) { memcpy(to, &x, sizeof x); }

/* The first `count` elements of a vector, from 0 to LANES. Other lanes load as 0. */
#if defined(SIMD_AVX512)
INLINE vec load_part(const char *from, ptrdiff_t count) {
  return X86(maskz_loadu)((1u << count) - 1, from);
}
INLINE void store_part(char *to, vec x, ptrdiff_t count) {
  X86(mask_storeu)(to, (1u << count) - 1, x);
}
#elif defined(SIMD_AVX2)
INLINE __m256i first_lanes(ptrdiff_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count * (SIZE / 4)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
INLINE vec load_part(const char *from, ptrdiff_t count) {
  return X86(maskload)((const real *)from, first_lanes(count));
}
/* A masked store takes AMD's cores several times as long as these. */
INLINE void store_part(char *to, vec x, ptrdiff_t count) {
  const ptrdiff_t bytes = count * SIZE;
  if (bytes == VECTOR_BYTES) {
    store(to, x);
    return;
  }
  __m128i rest = _mm256_castsi256_si128((__m256i)x);
  if (bytes & 16) {
    memcpy(to, &rest, 16);
    rest = _mm256_extracti128_si256((__m256i)x, 1);
  }
  if (bytes & 8) {
    memcpy(to + (bytes & 16), &rest, 8);
    rest = _mm_srli_si128(rest, 8);
  }
  if (bytes & 4) memcpy(to + (bytes & 24), &rest, 4);
}
#else
INLINE vec load_part(const char *from, ptrdiff_t count) {
  vec x = {0};
  for (int i = 0; i < LANES; i++) x[i] = i < count ? load_real(from + i * SIZE) : 0;
  return x;
}
INLINE void store_part(char *to, vec x, ptrdiff_t count) {
  for (int i = 0; i < count && i < LANES; i++) store_real(to + i * SIZE, x[i]);
}
#endif

/* The same, but quicker if `count` is known to be LANES. */
INLINE vec load_some(const char *from, ptrdiff_t count) {
  return count == LANES ? load(from) : load_part(from, count);
}
INLINE void store_some(char *to, vec x, ptrdiff_t count) {
  count == LANES ? store(to, x) : store_part(to, x, count);
}

/* `yes` in the lanes where a comparison holds, and `no` in the others. */
#define choose(comparison, yes, no) choose_bits((bits)(comparison), yes, no)
INLINE vec choose_bits(bits mask, vec yes, vec no) {
  return (vec)((mask & (bits)yes) | (~mask & (bits)no));
}

/* `choose` for a comparison of two vectors of reals, for which GCC would take more instructions. */
#if defined(SIMD_AVX512) && defined(__AVX512F__)
#define CHOICE(name, operator, predicate)                                                        \
  INLINE vec name(vec a, vec b, vec yes, vec no) {                                               \
    return X86(mask_blend)(BY_KIND(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, b, predicate), no, \
                           yes);                                                                 \
  }
#elif defined(SIMD_AVX2)
#define CHOICE(name, operator, predicate)                                                \
  INLINE vec name(vec a, vec b, vec yes, vec no) {                                       \
    const int is_one_mask = __builtin_constant_p(yes[0]) && __builtin_constant_p(no[0]); \
    return is_one_mask ? choose(a operator b, yes, no)                                   \
                       : (vec)X86(blendv)(no, yes, X86(cmp)(a, b, predicate));           \
  }
#else
#define CHOICE(name, operator, predicate) \
  INLINE vec name(vec a, vec b, vec yes, vec no) { return choose(a operator b, yes, no); }
#endif
CHOICE(if_less, <, _CMP_LT_OQ)
CHOICE(if_at_most, <=, _CMP_LE_OQ)
CHOICE(if_equal, ==, _CMP_EQ_OQ)

/* Which NaN an instruction passes on depends on the order of its operands, and that differs between
 * layouts and CPUs. So all NaNs reach the caller as the same one. */
INLINE vec with_plain_nans(vec x) { return if_equal(x, x, x, splat(NAN)); }

/* Whether any bit is set. */
#define any(comparison) any_bits((bits)(comparison))
INLINE int any_bits(bits mask) {
#if defined(SIMD_AVX512)
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif defined(SIMD_AVX2)
  return !_mm256_testz_si256((__m256i)mask, (__m256i)mask);
#else
  real_bits all = 0;
  for (int lane = 0; lane < LANES; lane++) all |= mask[lane];
  return all != 0;
#endif
}

INLINE vec multiply_add(vec a, vec b, vec c) {
#if defined(X86)
  return X86(fmadd)(a, b, c);
#elif defined(NEON)
  return NEON(vfmaq)(c, a, b);
#else
  return a * b + c;
#endif
}

/* These two let a NaN in `x` through. The x86 instructions return their second operand then. */
INLINE vec at_least(vec x, vec bound) {
#if defined(X86)
  return X86(max)(bound, x);
#else
  return choose(bound > x, bound, x);
#endif
}

INLINE vec at_most(vec x, vec bound) {
#if defined(X86)
  return X86(min)(bound, x);
#else
  return choose(bound < x, bound, x);
#endif
}

INLINE vec square_root(vec x) {
#if defined(X86)
  return X86(sqrt)(x);
#elif defined(NEON)
  return NEON(vsqrtq)(x);
#else
  for (int lane = 0; lane < LANES; lane++) x[lane] = BY_KIND(sqrtf, sqrt)(x[lane]);
  return x;
#endif
}

/* Interleaves the lanes of `a` and `b`: their first halves into `low`, the rest into `high`. */
INLINE void zip(vec a, vec b, vec *low, vec *high) {
#if defined(SIMD_AVX512)
  const bits order = BY_KIND(((bits){0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}),
                             ((bits){0, 8, 1, 9, 2, 10, 3, 11}));
  *low = X86(permutex2var)(a, (__m512i)order, b);
  *high = X86(permutex2var)(a, (__m512i)(order + LANES / 2), b);
#elif defined(SIMD_AVX2)
  vec even = X86(unpacklo)(a, b), odd = X86(unpackhi)(a, b);
  *low = X86(permute2f128)(even, odd, 0x20);
  *high = X86(permute2f128)(even, odd, 0x31);
#else
  *low = BY_KIND(((vec){a[0], b[0], a[1], b[1]}), ((vec){a[0], b[0]}));
  *high = BY_KIND(((vec){a[2], b[2], a[3], b[3]}), ((vec){a[1], b[1]}));
#endif
}

#if defined(SIMD_AVX2)
/* Crossing between the halves of a register is slow, so that happens once. */
INLINE void transpose(vec square[LANES]) {
  enum { HALF = LANES / 2 };
  vec next[LANES];
  UNROLLED for (int i = 0; i < HALF; i++) {
    next[i] = X86(permute2f128)(square[i], square[i + HALF], 0x20);
    next[i + HALF] = X86(permute2f128)(square[i], square[i + HALF], 0x31);
  }
  UNROLLED for (int span = 1; span < HALF; span *= 2) {
    UNROLLED for (int i = 0; i < HALF; i++) {
      int from = i / (HALF / 2) * HALF + i % (HALF / 2);
      square[2 * i] = X86(unpacklo)(next[from], next[from + HALF / 2]);
      square[2 * i + 1] = X86(unpackhi)(next[from], next[from + HALF / 2]);
    }
    UNROLLED for (int i = 0; i < LANES; i++) next[i] = square[i];
  }
}
#else
INLINE void transpose(vec square[LANES]) {
  UNROLLED for (int span = 1; span < LANES; span *= 2) {
    vec next[LANES];
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
      zip(square[i], square[i + LANES / 2], &next[2 * i], &next[2 * i + 1]);
    }
    UNROLLED for (int i = 0; i < LANES; i++) square[i] = next[i];
  }
}
#endif
