/* The register tile of dense layers, matrix products, convolutions and attention.
 *
 * It holds the sums of some rows by some vectors. A term multiplies a number of `a` for each row by
 * the vectors of `b`. Callers give the shape as constants, and start and finish the sums.
 *
 * It is compiled once more with PAIRED set to 1, for AVX-512 BF16. An element of a factor is then
 * a pair of bfloat16 values, and a term is the sum of their two products. Weights come in pairs
 * from the store, and inputs are paired on their way to the tile.
 */
#pragma once

#include "format.h"
#include "simd.h"

#ifndef PAIRED
#define PAIRED 0
#endif

/* ---- The kinds of tile ---- */

/* Writes `lines` lines of `length` pairs, in whole vectors. */
typedef void pair_packer(char *to, ptrdiff_t to_line, const char *from, ptrdiff_t from_line,
                         ptrdiff_t lines, ptrdiff_t length);

#if PAIRED
INLINE vec add_product(vec a, vec b, vec sums) {
  return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}

INLINE vec paired(vec even, vec odd) {
  const bits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const bits order = lanes | (lanes + LANES) << 16;
  return (vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)_mm512_cvtne2ps_pbh(odd, even));
}

INLINE void pair_lines(char *to, ptrdiff_t to_line, const char *from, ptrdiff_t from_line,
                       ptrdiff_t lines, ptrdiff_t length) {
  for (; lines > 0; lines--, to += to_line, from += 2 * from_line) {
    for (ptrdiff_t at = 0; at < length * SIZE; at += VECTOR_BYTES) {
      store(to + at, paired(load(from + at), load(from + from_line + at)));
    }
  }
}

INLINE void pair_neighbours(char *to, ptrdiff_t to_line, const char *from, ptrdiff_t from_line,
                            ptrdiff_t lines, ptrdiff_t length) {
  for (; lines > 0; lines--, to += to_line, from += from_line) {
    for (ptrdiff_t i = 0; i < length; i += LANES) {
      const uint32_t wanted = length - i < LANES ? (1u << 2 * (length - i)) - 1 : ~0u;
      const vec low = _mm512_maskz_loadu_ps((__mmask16)wanted, from + 2 * i * SIZE);
      const vec high = _mm512_maskz_loadu_ps(wanted >> LANES, from + (2 * i + LANES) * SIZE);
      store(to + i * SIZE, (vec)_mm512_cvtne2ps_pbh(high, low));
    }
  }
}
#define IF_PAIRED(packer) packer
#else
INLINE vec add_product(vec a, vec b, vec sums) { return multiply_add(a, b, sums); }
#define IF_PAIRED(packer) NULL
#endif

/* The shape that fills the registers, and the packer of its inputs if they need one. */
typedef struct {
  int rows, vectors;
  pair_packer *pack;
} tile_kind;

/* The rows are items of the input, and vectors run along the outputs. */
static const tile_kind ALONG_OUTPUTS = {6, REGISTERS / 8, IF_PAIRED(pair_neighbours)};
/* The rows are outputs, and vectors run along the items of the input. */
static const tile_kind ALONG_ITEMS = {REGISTERS / 4, 3, IF_PAIRED(pair_lines)};

enum { MOST_ROWS = 16, MOST_VECTORS = 8, PANEL_VECTORS = PANEL_BYTES / VECTOR_BYTES };

/* ---- Sums ---- */

/* A tile in a function of its own keeps its sums in registers. Inlined, GCC spills some. */
#define APART static __attribute__((noinline))

typedef vec tile_sums[MOST_ROWS][MOST_VECTORS];

/* Visits vector `v` of row `r`, for the `rows` and `vectors` in scope. */
#define EACH_SUM(...)                                           \
  UNROLLED for (int r = 0; r < rows; r++) {                     \
    UNROLLED for (int v = 0; v < vectors; v++) { __VA_ARGS__; } \
  }

/* The same for a tile in memory, whose vector lies at `at`. Left to itself, GCC would work out all
 * the addresses first, and spill them. */
#define EACH_VECTOR(start, pitch, ...)                          \
  {                                                             \
    __typeof__(&*(start)) row = (start);                        \
    const ptrdiff_t row_pitch = (pitch);                        \
    UNROLLED for (int r = 0; r < rows; r++, row += row_pitch) { \
      __asm__ volatile("" : "+r"(row));                         \
      UNROLLED for (int v = 0; v < vectors; v++) {              \
        __typeof__(row) const at = row + v * VECTOR_BYTES;      \
        __VA_ARGS__;                                            \
      }                                                         \
    }                                                           \
  }

/* ---- Terms ---- */

/* Distances are in bytes. */
typedef struct {
  const char *a, *b;
  ptrdiff_t terms, a_row, a_term, b_term, b_panel;
  const uint16_t *listed;  /* the number of each term, for AS_LISTED */
  const ptrdiff_t *shifts; /* where each term lies in b, for AT_SHIFTS */
  int of_gaps;             /* a term is the square of a difference, and no product */
  int fetches;             /* a into the second cache, */
  ptrdiff_t ahead;         /* so far ahead */
} factors;

/* How a tile goes through its terms. With TWO_CHAINS the odd ones are summed apart, and added at
 * the end: a tile of few sums would otherwise wait for each multiply-add to finish. */
enum { ONE_CHAIN = 1, TWO_CHAINS = 2, AS_LISTED, AT_SHIFTS };

INLINE void add_term(tile_sums sums, const factors *f, const char *a, const char *b, const int rows,
                     const int vectors) {
  vec right[MOST_VECTORS];
  if (f->fetches) __builtin_prefetch(a + f->ahead, 0, 2);
  UNROLLED for (int v = 0; v < vectors; v++) {
    const char *from = b + v / PANEL_VECTORS * f->b_panel + v % PANEL_VECTORS * VECTOR_BYTES;
    right[v] = rows > 1 ? load_once(from) : load(from);
  }
  EACH_SUM({
    const vec left = splat(load_real(a + r * f->a_row)), gap = left - right[v];
    sums[r][v] = add_product(f->of_gaps ? gap : left, f->of_gaps ? gap : right[v], sums[r][v]);
  })
}

INLINE void sum_terms(tile_sums sums, factors f, const int walk, const int rows,
                      const int vectors) {
  const char *a = f.a, *b = f.b;
  if (walk == ONE_CHAIN) {
    for (ptrdiff_t left = f.terms; left > 0; left--, a += f.a_term, b += f.b_term) {
      add_term(sums, &f, a, b, rows, vectors);
    }
  } else if (walk == TWO_CHAINS) {
    tile_sums odd;
    EACH_SUM(odd[r][v] = splat(0))
    for (ptrdiff_t left = f.terms; left > 1; left -= 2, a += 2 * f.a_term, b += 2 * f.b_term) {
      add_term(sums, &f, a, b, rows, vectors);
      add_term(odd, &f, a + f.a_term, b + f.b_term, rows, vectors);
    }
    if (f.terms & 1) add_term(sums, &f, a, b, rows, vectors);
    EACH_SUM(sums[r][v] += odd[r][v])
  } else if (walk == AS_LISTED) {
    for (const uint16_t *k = f.listed; k < f.listed + f.terms; k++) {
      add_term(sums, &f, a + *k * f.a_term, b + *k * f.b_term, rows, vectors);
    }
  } else {
    const ptrdiff_t *shift = f.shifts;
    do {
      const char *shifted = b + *shift;
      __asm__("" : "+r"(shifted)); /* or else GCC keeps an index for each vector */
      add_term(sums, &f, a, shifted, rows, vectors);
      a += f.a_term;
    } while (++shift < f.shifts + f.terms);
  }
}

/* Calls `kernel` with `count` as a constant, which is between 1 and `most`. */
#define WITH_CONSTANT(count, most, kernel, ...) \
  switch (count) {                              \
    CONSTANT_CASE(1, most, kernel, __VA_ARGS__) \
    CONSTANT_CASE(2, most, kernel, __VA_ARGS__) \
    CONSTANT_CASE(3, most, kernel, __VA_ARGS__) \
    CONSTANT_CASE(4, most, kernel, __VA_ARGS__) \
    CONSTANT_CASE(5, most, kernel, __VA_ARGS__) \
    CONSTANT_CASE(6, most, kernel, __VA_ARGS__) \
    CONSTANT_CASE(7, most, kernel, __VA_ARGS__) \
    CONSTANT_CASE(8, most, kernel, __VA_ARGS__) \
  }
#define CONSTANT_CASE(value, most, kernel, ...)    \
  case value:                                      \
    if (value <= most) kernel(__VA_ARGS__, value); \
    break;
