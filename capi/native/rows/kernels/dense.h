/* Dense layers, which sum in one order in both layouts.
 *
 * An output starts from its bias and adds its terms in order, in two chains if the layer is narrow.
 * A block skips the terms whose input is zero in all its rows.
 */
#pragma once

#include "kernels/map.h"
#include "kernels/tile.h"
#include "rows/row_kernels.h"

enum {
  PANEL = PANEL_BYTES / SIZE,
  /* A layer is narrow if its outputs fit in this many vectors, which are as many outputs in each
     set. */
  NARROW_VECTORS = 2 * PANEL_VECTORS,
  /* Tiles of the rows layout, which take whole panels of up to FEW_ROWS items. */
  TILE_VECTORS = REGISTERS == 32 || PANEL_VECTORS == 4 ? 4 : 2,
  NARROW_TILE_VECTORS = PANEL_VECTORS == 1 ? 2 : 4,
  TILE_ITEMS = REGISTERS == 16 && PANEL_VECTORS == 4 ? 2 : 4,
  /* A block reads the weights in the order that they lie, and fetches them this far ahead. */
  PREFETCH_BYTES = 8192,
  MOST_LISTED = 4096,
  /* A list pays if one term in so many is skipped. The first few terms decide whether to go on. */
  SKIPPED_SHARE = 8,
  SAMPLED_TERMS = 32
};

/* What a tile works on. Its outputs, or its items, are `target_stride` bytes apart. */
typedef struct {
  const char *weights, *biases, *input;
  char *target;
  ptrdiff_t depth, panel_stride, input_stride, target_stride;
  uint32_t op;
  const char *slope;
  bool may_skip;
  const uint16_t *listed; /* the `depth` terms that are not skipped */
} tile;

INLINE tile tile_of(const plan_step *step, const frame *frame) {
  return (tile){.weights = constant_in(frame, PAIRED ? step->pairs : step->b),
                .biases = constant_in(frame, step->c),
                .depth = step->depth >> PAIRED,
                .panel_stride = panel_rows(step->depth >> PAIRED) * PANEL_BYTES,
                .op = step->op,
                .slope = constant_in(frame, step->d),
                .may_skip = step->a.flags & OPERAND_SPARSE};
}

INLINE bool is_narrow(const plan_step *step) {
  return !PAIRED && step->count <= NARROW_VECTORS * LANES;
}

INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

INLINE void activate_and_store(tile_sums sums, const tile *t, const int rows, const int vectors) {
  /* A term that is skipped could have changed only the sign of a zero, which this drops. */
  if (t->may_skip) EACH_SUM(sums[r][v] += splat(0))
  if (t->op == DENSE_RELU) {
    EACH_SUM(sums[r][v] = at_least(sums[r][v], splat(0)))
  } else if (t->op == DENSE_LEAKY_RELU) {
    const vec slope = splat(load_real(t->slope));
    EACH_SUM(sums[r][v] = map_leaky_relu(sums[r][v], slope, slope))
  }
  EACH_VECTOR(t->target, t->target_stride, store(at, sums[r][v]))
}

/* ---- Rows layout: vectors run along outputs. An item is a row, or a repeat within one. ---- */

INLINE void rows_tile(const tile *t, const int chains, const int rows, const int vectors) {
  const factors f = {.a = t->input,
                     .b = t->weights,
                     .terms = t->depth,
                     .a_row = t->input_stride,
                     .a_term = SIZE,
                     .b_term = PANEL_BYTES,
                     .b_panel = t->panel_stride};
  tile_sums sums;
  EACH_SUM(sums[r][v] = load(t->biases + v * VECTOR_BYTES))
  sum_terms(sums, f, chains, rows, vectors);
  activate_and_store(sums, t, rows, vectors);
}

INLINE tile from_vector(tile t, ptrdiff_t first) {
  t.weights += first / PANEL_VECTORS * t.panel_stride;
  t.biases += first * VECTOR_BYTES;
  t.target += first * VECTOR_BYTES;
  return t;
}

INLINE ptrdiff_t vectors_of(const plan_step *step) { return (step->count + LANES - 1) / LANES; }

INLINE tile items_of(const plan_step *step, const frame *frame, ptrdiff_t row, ptrdiff_t items) {
  char *const start = frame->scratch + row * frame->row_bytes;
  const bool repeated = step->repeats > 1;
  tile t = tile_of(step, frame);
  t.input = start + step->a.offset;
  t.target = start + step->target;
  t.input_stride = repeated ? step->stride * (ptrdiff_t)SIZE : frame->row_bytes;
  t.target_stride = repeated ? step->count * (ptrdiff_t)SIZE : frame->row_bytes;
  if (ALONG_OUTPUTS.pack) {
    const ptrdiff_t pitch = repeated ? (ptrdiff_t)pairs_pitch(step) : frame->row_bytes;
    ALONG_OUTPUTS.pack(start + pairs_offset(step), pitch, t.input, t.input_stride, items, t.depth);
    t.input = start + pairs_offset(step);
    t.input_stride = pitch;
  }
  return t;
}

APART void dense_lone(const plan_step *step, const frame *frame) {
  tile t = items_of(step, frame, 0, 1);
  for (ptrdiff_t left = vectors_of(step), vectors; left > 0; left -= vectors) {
    /* A last tile of few vectors would wait on its sums, so the last two share evenly. */
    vectors = left <= MOST_VECTORS || left >= 2 * MOST_VECTORS
                  ? smaller(left, MOST_VECTORS)
                  : (left / 2 + PANEL_VECTORS - 1) / PANEL_VECTORS * PANEL_VECTORS;
    WITH_CONSTANT(vectors, MOST_VECTORS, rows_tile, &t, ONE_CHAIN, 1)
    t = from_vector(t, vectors);
  }
}

INLINE void items_tile(const tile *t, ptrdiff_t vectors, const int chains, const int items) {
  const int most = chains == TWO_CHAINS ? NARROW_TILE_VECTORS : TILE_VECTORS;
  WITH_CONSTANT(vectors, most, rows_tile, t, chains, items)
}

/* The last vector of an item may run over into the next item, so those vectors go first. */
INLINE void dense_items(const tile *all, ptrdiff_t items, ptrdiff_t vectors, const int chains) {
  const ptrdiff_t tile_vectors = chains == TWO_CHAINS ? NARROW_TILE_VECTORS : TILE_VECTORS;
  const ptrdiff_t tile_items = TILE_ITEMS * TILE_VECTORS / tile_vectors / chains;
  const ptrdiff_t groups = (vectors + tile_vectors - 1) / tile_vectors;
  for (ptrdiff_t turn = 0; turn < groups; turn++) {
    const ptrdiff_t first = (turn ? turn - 1 : groups - 1) * tile_vectors;
    tile t = from_vector(*all, first);
    for (ptrdiff_t left = items; left > 0; left -= tile_items) {
      WITH_CONSTANT(smaller(left, tile_items), tile_items, items_tile, &t,
                    smaller(vectors - first, tile_vectors), chains)
      t.input += tile_items * t.input_stride;
      t.target += tile_items * t.target_stride;
    }
  }
}

APART void dense_several(const plan_step *step, const frame *frame) {
  const bool repeated = step->repeats > 1;
  const ptrdiff_t items = repeated ? step->repeats : frame->rows;
  for (ptrdiff_t row = 0; row < (repeated ? frame->rows : 1); row++) {
    const tile t = items_of(step, frame, row, items);
    WITH_CONSTANT(1 + is_narrow(step), 2, dense_items, &t, items, vectors_of(step))
  }
}

static void dense_rows(const plan_step *step, const frame *frame) {
  if (frame->rows > 1 || step->repeats > 1) {
    dense_several(step, frame);
  } else if (!is_narrow(step)) {
    dense_lone(step, frame);
  } else {
    const tile t = items_of(step, frame, 0, 1);
    WITH_CONSTANT(vectors_of(step), NARROW_VECTORS, rows_tile, &t, TWO_CHAINS, 1)
  }
}

/* ---- Block layout: vectors run across rows. ---- */

INLINE void block_tile(const tile *layer, size_t first, const int walk, const int vectors,
                       const int rows) {
  tile t = *layer;
  t.target += first * t.target_stride;
  const factors f = {.a = t.weights + first / PANEL * t.panel_stride + first % PANEL * SIZE,
                     .b = t.input,
                     .terms = t.depth,
                     .a_row = SIZE,
                     .a_term = PANEL_BYTES,
                     .b_term = t.input_stride,
                     .b_panel = PANEL_BYTES,
                     .listed = t.listed,
                     .fetches = rows >= ALONG_ITEMS.rows,
                     .ahead = PREFETCH_BYTES};
  tile_sums sums;
  EACH_SUM(sums[r][v] = splat(load_real(t.biases + (first + r) * SIZE)))
  sum_terms(sums, f, walk, rows, vectors);
  activate_and_store(sums, &t, rows, vectors);
}

/* A strip of one vector has registers for twice the outputs, and two chains take half of them. */
INLINE int block_outputs(const int walk, const int vectors) {
  const int most = ALONG_ITEMS.rows * (vectors == 1 ? 2 : 1) / (walk == TWO_CHAINS ? 2 : 1);
  return most < PANEL ? most : PANEL;
}

/* Defines block_WALK_VECTORS, which computes all outputs in tiles as large as will fit. */
#define DEFINE_BLOCK(walk, vectors)                                                              \
  APART void tile_##walk##_##vectors(const tile *layer, ptrdiff_t first) {                       \
    block_tile(layer, first, walk, vectors, block_outputs(walk, vectors));                       \
  }                                                                                              \
  APART void block_##walk##_##vectors(const tile *layer, ptrdiff_t count) {                      \
    const ptrdiff_t outputs = block_outputs(walk, vectors), most = smaller(outputs, 8);          \
    ptrdiff_t first = 0;                                                                         \
    for (; first + outputs <= count; first += outputs) tile_##walk##_##vectors(layer, first);    \
    for (; first < count; first += most) {                                                       \
      WITH_CONSTANT(smaller(count - first, most), smaller(most, outputs - 1), block_tile, layer, \
                    first, walk, vectors)                                                        \
    }                                                                                            \
  }
#define DEFINE_BLOCKS(walk) DEFINE_BLOCK(walk, 1) DEFINE_BLOCK(walk, 2) DEFINE_BLOCK(walk, 3)
DEFINE_BLOCKS(ONE_CHAIN)
DEFINE_BLOCKS(TWO_CHAINS)
DEFINE_BLOCKS(AS_LISTED)

#define RUN_BLOCK(walk, vectors) \
  (vectors == 1 ? block_##walk##_1 : vectors == 2 ? block_##walk##_2 : block_##walk##_3)

/* Goes through the terms that are not zero throughout. False if that is not worth it. */
APART bool sparse_block(tile t, ptrdiff_t vectors, ptrdiff_t outputs) {
  uint16_t listed[MOST_LISTED];
  const char *line = t.input;
  const ptrdiff_t middle = vectors / 2 * VECTOR_BYTES, last = (vectors - 1) * VECTOR_BYTES;
  ptrdiff_t count = 0;
  for (ptrdiff_t k = 0; k < t.depth; k++, line += t.input_stride) {
    if (k == SAMPLED_TERMS && (k - count) * 2 * SKIPPED_SHARE < k) return false;
    listed[count] = (uint16_t)k;
    count += any(((bits)load(line) | (bits)load(line + middle) | (bits)load(line + last)) != 0);
  }
  if ((t.depth - count) * SKIPPED_SHARE < t.depth) return false;
  t.listed = listed;
  t.depth = count;
  RUN_BLOCK(AS_LISTED, vectors)(&t, outputs);
  return true;
}

/* A strip is one repeat of as many rows as a tile takes. */
INLINE void dense_strip(const plan_step *step, const frame *frame, tile *t, ptrdiff_t vectors) {
  if (ALONG_ITEMS.pack) {
    char *const pairs = frame->scratch + pairs_offset(step) * frame->rows;
    t->input_stride = vectors * VECTOR_BYTES;
    ALONG_ITEMS.pack(pairs, t->input_stride, t->input, frame->rows * SIZE, t->depth,
                     vectors * LANES);
    t->input = pairs;
  }
  const bool can_skip = t->may_skip && t->depth <= MOST_LISTED && isfinite(load_real(t->slope));
  if (is_narrow(step)) {
    RUN_BLOCK(TWO_CHAINS, vectors)(t, step->count);
  } else if (!can_skip || !sparse_block(*t, vectors, step->count)) {
    RUN_BLOCK(ONE_CHAIN, vectors)(t, step->count);
  }
}

static void dense_block(const plan_step *step, const frame *frame) {
  const ptrdiff_t width = frame->rows, line = width * SIZE;
  tile t = tile_of(step, frame);
  t.input_stride = t.target_stride = line;
  for (ptrdiff_t repeat = 0; repeat < step->repeats; repeat++) {
    for (ptrdiff_t r = 0; r < width; r += BLOCK_VECTORS * LANES) {
      char *rows = frame->scratch + r * SIZE;
      t.input = rows + step->a.offset * width + repeat * step->stride * line;
      t.target = rows + step->target * width + repeat * step->count * line;
      dense_strip(step, frame, &t, smaller((width - r) / LANES, BLOCK_VECTORS));
    }
  }
}
