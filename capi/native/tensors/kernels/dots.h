/* Matrix products of so few columns that vectors along them would be mostly empty. Vectors run
 * along the terms instead. Each lane of a wide vector sums its terms in order, and the lanes are
 * then added by halves: so an element has the same bits in any tile and kernel set. */
#pragma once

#include "contract.h"

/* `rows` rows from `t.a` on. Any others of the tile repeat the last, and are dropped. */
INLINE void dot_tile(const product_tile *t, ptrdiff_t rows, const int tall, const int wide) {
  vec sums[LANES], parts[PARTS][LANES];
  const char *a[LANES];
  UNROLLED for (int r = 0; r < tall; r++) a[r] = t->a + least_of(r, rows - 1) * t->a_row;
#define ADD_TERMS(used)                                                   \
  UNROLLED for (int r = 0; r < tall; r++) {                               \
    vec left = load_some(a[r] + at, used);                                \
    UNROLLED for (int n = 0; n < wide; n++) {                             \
      vec right = load_some(t->b + n * t->b_stride + at, used);           \
      sums[r * wide + n] = multiply_add(left, right, sums[r * wide + n]); \
    }                                                                     \
  }
  for (int part = 0; part < PARTS; part++) {
    UNROLLED for (int i = 0; i < LANES; i++) sums[i] = splat(0);
    ptrdiff_t at = part * VECTOR_BYTES, left_over = t->terms;
    for (; left_over >= WIDE_LANES; left_over -= WIDE_LANES, at += WIDE_LANES * SIZE)
      ADD_TERMS(LANES)
    if (left_over) ADD_TERMS(lanes_in_part(left_over, part))
    UNROLLED for (int i = 0; i < LANES; i++) parts[part][i] = sums[i];
  }
#undef ADD_TERMS
  UNROLLED for (int i = 0; i < LANES; i++) sums[i] = combine_parts(map_add, parts, i);
  const vec totals = combine_lanes(map_add, sums);
  for (ptrdiff_t r = 0; r < rows; r++) {
    UNROLLED for (int n = 0; n < wide; n++) {
      real total = totals[r * wide + n];
      if (t->addend) total += load_real(t->addend + r * t->addend_row + n * SIZE);
      store_real(t->c + r * t->c_row + n * SIZE, t->relu && total < 0 ? 0 : total);
    }
  }
}

INLINE void dot_strip(product_tile t, ptrdiff_t rows, const int wide) {
  const int tall = LANES / wide < 8 ? LANES / wide : 8;
  for (; rows > 0; rows -= tall) {
    dot_tile(&t, least_of(rows, tall), tall, wide);
    t.a += tall * t.a_row;
    t.c += tall * t.c_row;
    if (t.addend) t.addend += tall * t.addend_row;
  }
}

static void multiply_dots(const contract_job *job, product_tile t, ptrdiff_t rows,
                          ptrdiff_t columns, char *scratch) {
  (void)scratch;
  t.terms = job->k;
  t.relu = job->relu;
  for (ptrdiff_t wide; columns > 0; columns -= wide) {
    wide = least_of(columns, LANES);
#define STRIP_OF(count) \
  if (count <= LANES && wide == count) dot_strip(t, rows, count <= LANES ? count : 1)
    STRIP_OF(1);
    STRIP_OF(2);
    STRIP_OF(3);
    STRIP_OF(4);
    STRIP_OF(5);
    _Static_assert(MAX_DOT_COLUMNS == 5, "each count needs its strip");
#undef STRIP_OF
    t.b += wide * t.b_stride;
    t.c += wide * SIZE;
    if (t.addend) t.addend += wide * SIZE;
  }
}

static bool dots_run(const void *job, int64_t first, int64_t end, char *scratch) {
  return run_blocks(multiply_dots, job, first, end, scratch);
}
