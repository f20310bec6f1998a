/* The instructions of a fused map: each takes one function over the lines of a tile. */
#pragma once

#include "kernels/map.h"
#include "vectors.h"

#if REAL_BITS == 64
#define INTEGER(name, result)                                   \
  INLINE vec integer_##name(vec first, vec second, vec third) { \
    bits a = (bits)first, b = (bits)second, c = (bits)third;    \
    (void)b, (void)c;                                           \
    return (vec)(result);                                       \
  }

/* Exact for integers below 2^50 in size, in the low bits of whose sum with ROUNDER they stand. */
INLINE vec real_of_small(bits n) { return (vec)(n + (bits)splat(ROUNDER)) - ROUNDER; }
INLINE bits integer_of_small(vec x) { return (bits)(x + ROUNDER) - (bits)splat(ROUNDER); }

/* The quotient rounds down, and the remainder has the sign of `a`. */
INLINE bits divide(bits a, bits b, int wants_remainder) {
  const real_bits small = UINT64_C(1) << 50;
  if (!any(((a + small) | (b + small)) >> 51)) {
    vec x = real_of_small(a), y = real_of_small(b), whole = vector_floor(magnitude(x / y));
    vec result = wants_remainder ? x - with_sign_of(x / y, whole) * y : vector_floor(x / y);
    return integer_of_small(choose(y == 0, y, result));
  }
  /* With a divisor of 0 or -1 the instruction would trap. */
  for (int i = 0; i < LANES; i++) {
    int64_t x = a[i], y = b[i];
    if (y == 0 || y == -1) {
      a[i] = wants_remainder || !y ? 0 : -a[i];
    } else {
      a[i] = wants_remainder ? x % y : x / y - (x % y != 0 && (x < 0) != (y < 0));
    }
  }
  return a;
}

/* SplitMix64's finaliser. */
INLINE bits stirred(bits word) {
  word += 0x9E3779B97F4A7C15;
  word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9;
  word = (word ^ (word >> 27)) * 0x94D049BB133111EB;
  return word ^ (word >> 31);
}

/* clang-format off */
INTEGER(add, a + b)
INTEGER(sub, a - b)
INTEGER(mul, a * b)
INTEGER(maximum, choose(SIGNED(a) > SIGNED(b), first, second))
INTEGER(minimum, choose(SIGNED(a) < SIGNED(b), first, second))
INTEGER(less, (SIGNED(a) < SIGNED(b)) & 1)
INTEGER(less_equal, (SIGNED(a) <= SIGNED(b)) & 1)
INTEGER(equal, (a == b) & 1)
INTEGER(not_equal, (a != b) & 1)
INTEGER(where, choose(a != 0, second, third))
INTEGER(neg, -a)
INTEGER(abs, choose(SIGNED(a) < 0, (vec)-a, first))
INTEGER(fmod, divide(a, b, 1))
INTEGER(floor_divide, divide(a, b, 0))
INTEGER(bit_and, a & b)
INTEGER(bit_or, a | b)
INTEGER(bit_xor, a ^ b)
INTEGER(shift_left, (a << (b & 63)) & (bits)(b < 64))
INTEGER(shift_right, SIGNED(a) >> SIGNED((b | (bits)(b > 63)) & 63))
INTEGER(mix, stirred(stirred(a) ^ b))
/* clang-format on */
#endif

/* clang-format off */
MAP(copy, a)
MAP(sigmoid_of_sum, map_sigmoid(a + b, b, c))
MAP(tanh_of_sum, map_tanh(a + b, b, c))
MAP(exp_of_difference, map_exp(a - b, b, c))
MAP(twice_less, a - b - c)
/* clang-format on */

/* A result of reals has plain NaNs, so that it may be written straight to the caller. A copy may be
 * one of integers. */
#define DEFINE_PLAIN(name) \
  INLINE vec real_##name(vec a, vec b, vec c) { return with_plain_nans(map_##name(a, b, c)); }
REAL_MAPS(DEFINE_PLAIN)
PAIRED_MAPS(DEFINE_PLAIN)
INLINE vec real_copy(vec a, vec b, vec c) { return map_copy(a, b, c); }

#define DEFINE_FUNCTION(function)                                                                  \
  __attribute__((noinline)) static void run_##function(                                            \
      const map_instruction *instruction, const lane *lanes, ptrdiff_t lines, ptrdiff_t length) {  \
    lane to = lanes[instruction->target], a = lanes[instruction->a];                               \
    lane b = lanes[instruction->b], c = lanes[instruction->c];                                     \
    const ptrdiff_t whole = (size_t)length / LANES * VECTOR_BYTES, rest = (size_t)length % LANES;  \
    for (; lines > 0; lines--) {                                                                   \
      const char *x = a.start, *y = b.start, *z = c.start;                                         \
      for (ptrdiff_t i = 0; i < whole; i += VECTOR_BYTES, x += a.step, y += b.step, z += c.step) { \
        store(to.start + i, function(load(x), load(y), load(z)));                                  \
      }                                                                                            \
      if (rest) {                                                                                  \
        vec last = function(load_part(x, rest), load_part(y, rest), load_part(z, rest));           \
        store_part(to.start + whole, last, rest);                                                  \
      }                                                                                            \
      to.start += to.line, a.start += a.line, b.start += b.line, c.start += c.line;                \
    }                                                                                              \
  }
#define DEFINE_REAL_FUNCTION(name) DEFINE_FUNCTION(real_##name)
#define DEFINE_INTEGER_FUNCTION(name) DEFINE_FUNCTION(integer_##name)
DEFINE_REAL_FUNCTION(copy)
REAL_MAPS(DEFINE_REAL_FUNCTION)
PAIRED_MAPS(DEFINE_REAL_FUNCTION)
IF_WIDE(INTEGER_MAPS(DEFINE_INTEGER_FUNCTION))

/* ---- Several vectors abreast, since a function is a long chain of dependent instructions ---- */

enum { ABREAST = REGISTERS / 8 };

/* Vectors of `used` lanes, which lie a `line` apart. The first of `at` is the target. */
INLINE void map_vectors(elementwise *function, lane at[4], ptrdiff_t used) {
  vec x[ABREAST][4];
  UNROLLED for (int i = 0; i < ABREAST; i++) {
    UNROLLED for (int k = 1; k < 4; k++) x[i][k] = load_some(at[k].start + i * at[k].line, used);
  }
  UNROLLED for (int i = 0; i < ABREAST; i++) x[i][0] = function(x[i][1], x[i][2], x[i][3]);
  UNROLLED for (int i = 0; i < ABREAST; i++) store_some(at->start + i * at->line, x[i][0], used);
  UNROLLED for (int k = 0; k < 4; k++) at[k].start += at[k].step;
}

/* They come from several lines while there are enough, and then from along each. */
INLINE void map_abreast(elementwise *function, map_function *plain,
                        const map_instruction *instruction, const lane *lanes, ptrdiff_t lines,
                        ptrdiff_t length) {
#define EACH_LANE(...) UNROLLED for (int k = 0; k < 4; k++) __VA_ARGS__
  static const map_instruction in_order = {.a = 1, .b = 2, .c = 3};
  const ptrdiff_t vectors = (size_t)length / LANES, rest = (size_t)length % LANES;
  lane at[4], of[] = {lanes[instruction->target], lanes[instruction->a], lanes[instruction->b],
                      lanes[instruction->c]};
  of->step = VECTOR_BYTES;
  for (; lines >= ABREAST && vectors < 4 * ABREAST; lines -= ABREAST) {
    EACH_LANE(at[k] = of[k], of[k].start += ABREAST * of[k].line);
    for (ptrdiff_t i = 0; i < vectors; i++) map_vectors(function, at, LANES);
    if (rest) map_vectors(function, at, rest);
  }
  if (!lines) return;
  const ptrdiff_t done = (size_t)vectors / ABREAST * ABREAST;
  for (ptrdiff_t line = 0; line < lines; line++) {
    EACH_LANE(at[k] = (lane){of[k].start + line * of[k].line, of[k].step, ABREAST * of[k].step});
    for (ptrdiff_t i = 0; i < done; i += ABREAST) map_vectors(function, at, LANES);
  }
  if (done * LANES == length) return;
  lane ends[4];
  EACH_LANE(ends[k] = (lane){of[k].start + done * of[k].step, of[k].line, of[k].step});
  plain(&in_order, ends, lines, length - done * LANES);
#undef EACH_LANE
}

/* Only common functions are worth the code. */
/* clang-format off */
#if defined(SIMD_PORTABLE)
#define COMMON_MAPS(X)
#else
#define COMMON_MAPS(X) \
  X(add) X(sub) X(mul) X(maximum) X(multiply_add) X(exp) X(tanh) X(sigmoid) X(silu) X(gelu) \
  X(copy) PAIRED_MAPS(X)
#endif
/* clang-format on */

#define DEFINE_ABREAST(name)                                                        \
  static void abreast_##name(const map_instruction *instruction, const lane *lanes, \
                             ptrdiff_t lines, ptrdiff_t length) {                   \
    map_abreast(real_##name, run_real_##name, instruction, lanes, lines, length);   \
  }
COMMON_MAPS(DEFINE_ABREAST)
