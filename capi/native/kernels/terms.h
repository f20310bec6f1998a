/* A term of a product, which the register tiles add to their sums.
 *
 * The tiles are compiled once more with PAIRED set to 1, for AVX-512 BF16. An element of a factor
 * is then a pair of bfloat16 values, and a term is the sum of their two products.
 */
#pragma once

#include "simd.h"

#ifndef PAIRED
#define PAIRED 0
#endif

#if PAIRED
INLINE vec add_term(vec a, vec b, vec sums) {
  return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}

/* The pairs of each lane of `even` with that of `odd`. */
INLINE vec paired(vec even, vec odd) {
  const bits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const bits order = lanes | (lanes + LANES) << 16;
  return (vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)_mm512_cvtne2ps_pbh(odd, even));
}

/* The same for the vector at `from` and the one `apart` bytes on. */
INLINE vec load_paired(const char *from, ptrdiff_t apart) {
  return paired(load(from), load(from + apart));
}

/* Makes `count` lines of pairs, one after another, from twice as many that are `pitch` apart. */
INLINE void pair_lines(char *to, const char *from, ptrdiff_t pitch, ptrdiff_t count,
                       ptrdiff_t vectors) {
  for (; count > 0; count--, from += 2 * pitch) {
    for (ptrdiff_t v = 0; v < vectors; v++, to += VECTOR_BYTES) {
      store(to, load_paired(from + v * VECTOR_BYTES, pitch));
    }
  }
}

/* Makes `count` pairs of neighbours. It writes whole vectors. */
INLINE void pair_neighbours(char *to, const char *from, ptrdiff_t count) {
  for (; count > 0; count -= LANES, to += VECTOR_BYTES, from += 2 * VECTOR_BYTES) {
    const uint32_t wanted = count < LANES ? (1u << 2 * count) - 1 : ~0u;
    const vec low = _mm512_maskz_loadu_ps((__mmask16)wanted, from);
    const vec high = _mm512_maskz_loadu_ps(wanted >> LANES, from + VECTOR_BYTES);
    store(to, (vec)_mm512_cvtne2ps_pbh(high, low));
  }
}
#else
INLINE vec add_term(vec a, vec b, vec sums) { return multiply_add(a, b, sums); }
#endif
