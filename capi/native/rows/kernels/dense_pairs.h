/* Dense layers that round their factors to bfloat16. The weights stay real32 in the store, so that
 * one plan serves every CPU, and are paired on their way to a tile. */
#pragma once

#include "dense_tiles.h"

static void dense_rows(const plan_step *step, const frame *frame) {
  const bool repeated = step->repeats > 1;
  const ptrdiff_t pitch = pairs_pitch(step);
  tile t = tile_of(step, frame);
  t.depth /= 2;
  t.input_stride = repeated ? pitch : frame->row_bytes;
  t.target_stride = repeated ? step->count * (ptrdiff_t)SIZE : frame->row_bytes;
  for (ptrdiff_t r = 0; r < frame->rows; r++) {
    char *row = frame->scratch + r * frame->row_bytes;
    for (ptrdiff_t i = 0; i < step->repeats; i++) {
      pair_neighbours(row + pairs_offset(step) + i * pitch,
                      row + step->a.offset + i * step->stride * SIZE, t.depth);
    }
  }
  const ptrdiff_t items = repeated ? step->repeats : frame->rows;
  for (ptrdiff_t r = 0; r < (repeated ? frame->rows : 1); r++) {
    t.input = frame->scratch + r * frame->row_bytes + pairs_offset(step);
    t.target = frame->scratch + r * frame->row_bytes + step->target;
    if (items == 1) {
      dense_lone(t, vectors_of(step), ONE_CHAIN);
    } else {
      dense_items(&t, items, vectors_of(step), ONE_CHAIN);
    }
  }
}

INLINE void paired_strip(const plan_step *step, const frame *frame, const tile *layer,
                         ptrdiff_t vectors) {
  static block_kernel *const blocks[BLOCK_VECTORS] = {block_1_1, block_1_2, block_1_3};
  char *inputs = frame->scratch + pairs_offset(step) * frame->rows;
  char *panel = inputs + pairs_pitch(step) * frame->rows;
  tile t = *layer;
  t.depth /= 2;
  t.input = inputs;
  t.input_stride = vectors * VECTOR_BYTES;
  t.weights = panel;
  t.ahead = layer->weights;
  pair_lines(inputs, layer->input, layer->input_stride, t.depth, vectors);
  for (ptrdiff_t left = step->count; left > 0; left -= PANEL) {
    pair_lines(panel, t.ahead, PANEL_BYTES, t.depth, 1);
    t.ahead += t.panel_stride;
    blocks[vectors - 1](&t, smaller(left, PANEL));
    t.biases += PANEL_BYTES;
    t.target += PANEL * t.target_stride;
  }
}

static void dense_block(const plan_step *step, const frame *frame) {
  for_each_strip(step, frame, paired_strip);
}
