/* Dense layers, in the kind of their weights. They skip the terms whose input is zero in all rows.
 */
#pragma once

#include "dense_tiles.h"

/* ---- Skipping ---- */

enum {
  MOST_LISTED = 4096,
  /* A list pays if one term in so many is skipped. The first few terms decide whether to go on. */
  SKIPPED_SHARE = 8,
  SAMPLED_TERMS = 32
};

INLINE bool can_skip(const tile *t) {
  return t->may_skip && t->depth <= MOST_LISTED && isfinite(load_real(t->slope));
}

/* For a block. If that is worth it, makes `t` a tile of those terms that are not zero throughout.
 */
INLINE bool list_terms(tile *t, ptrdiff_t vectors, uint16_t *listed) {
  const char *line = t->input;
  const ptrdiff_t middle = vectors / 2 * VECTOR_BYTES, last = (vectors - 1) * VECTOR_BYTES;
  ptrdiff_t count = 0;
  for (ptrdiff_t k = 0; k < t->depth; k++, line += t->input_stride) {
    if (k == SAMPLED_TERMS && (k - count) * 2 * SKIPPED_SHARE < k) return false;
    listed[count] = (uint16_t)k;
    count += any((bits)load(line) | (bits)load(line + middle) | (bits)load(line + last));
  }
  if ((t->depth - count) * SKIPPED_SHARE < t->depth) return false;
  t->listed = listed;
  t->depth = count;
  return true;
}

/* ---- Rows layout ---- */

INLINE tile lone_tile(const plan_step *step, const frame *frame) {
  tile t = tile_of(step, frame);
  t.input = frame->scratch + step->a.offset;
  t.target = frame->scratch + step->target;
  return t;
}

APART void dense_lone_wide(const plan_step *step, const frame *frame) {
  dense_lone(lone_tile(step, frame), vectors_of(step), ONE_CHAIN);
}

APART void dense_several(const plan_step *step, const frame *frame) {
  tile t = tile_of(step, frame);
  int repeated = step->repeats > 1;
  t.input_stride = repeated ? step->stride * (ptrdiff_t)SIZE : frame->row_bytes;
  t.target_stride = repeated ? step->count * (ptrdiff_t)SIZE : frame->row_bytes;
  for (ptrdiff_t r = 0; r < (repeated ? frame->rows : 1); r++) {
    t.input = frame->scratch + r * frame->row_bytes + step->a.offset;
    t.target = frame->scratch + r * frame->row_bytes + step->target;
    WITH_CONSTANT(1 + is_narrow(step), 2, dense_items, &t, repeated ? step->repeats : frame->rows,
                  vectors_of(step))
  }
}

static void dense_rows(const plan_step *step, const frame *frame) {
  if (frame->rows > 1 || step->repeats > 1) {
    dense_several(step, frame);
  } else if (!is_narrow(step)) {
    dense_lone_wide(step, frame);
  } else {
    tile t = lone_tile(step, frame);
    WITH_CONSTANT(vectors_of(step), NARROW_VECTORS, rows_tile, &t, TWO_CHAINS, 1)
  }
}

/* ---- Block layout ---- */

DEFINE_BLOCK(2, 1, TILE_OUTPUTS)
DEFINE_BLOCK(2, 2, TILE_OUTPUTS / 2)
DEFINE_BLOCK(2, 3, TILE_OUTPUTS / 2)
DEFINE_BLOCK(3, 1, THIN_OUTPUTS)
DEFINE_BLOCK(3, 2, TILE_OUTPUTS)
DEFINE_BLOCK(3, 3, TILE_OUTPUTS)

static block_kernel *const blocks[][BLOCK_VECTORS] = {
    [ONE_CHAIN] = {block_1_1, block_1_2, block_1_3},
    [TWO_CHAINS] = {block_2_1, block_2_2, block_2_3},
    [AS_LISTED] = {block_3_1, block_3_2, block_3_3}};

APART void sparse_block(tile t, ptrdiff_t vectors, ptrdiff_t count) {
  uint16_t listed[MOST_LISTED];
  blocks[list_terms(&t, vectors, listed) ? AS_LISTED : ONE_CHAIN][vectors - 1](&t, count);
}

INLINE void plain_strip(const plan_step *step, const frame *frame, const tile *t,
                        ptrdiff_t vectors) {
  (void)frame;
  if (!is_narrow(step) && can_skip(t)) {
    sparse_block(*t, vectors, step->count);
  } else {
    blocks[is_narrow(step) ? TWO_CHAINS : ONE_CHAIN][vectors - 1](t, step->count);
  }
}

static void dense_block(const plan_step *step, const frame *frame) {
  for_each_strip(step, frame, plain_strip);
}
