/* Dense layers. In both layouts an output starts from its bias and adds its terms in order. */
#pragma once

#include "map.h"

enum {
  PANEL = PANEL_BYTES / SIZE,
  PANEL_VECTORS = PANEL_BYTES / VECTOR_BYTES,
  /* Register tiles of the rows layout: one item by many vectors, or several items by a few. */
  LONE_VECTORS = 8,
  TILE_VECTORS = REGISTERS == 32 || PANEL_VECTORS == 4 ? 4 : 2,
  TILE_ITEMS = REGISTERS == 16 && PANEL_VECTORS == 4 ? 2 : 4,
  /* The register tile of the block layout is BLOCK_VECTORS by this many outputs. */
  TILE_OUTPUTS = REGISTERS / 4
};

/* What a tile works on. Its outputs, or its items, are `target_stride` bytes apart. */
typedef struct {
  const char *weights, *input;
  char *target;
  ptrdiff_t depth, panel_stride, input_stride, target_stride;
  uint32_t op;
  real slope;
} tile;

INLINE tile tile_of(const plan_step *step, const frame *frame) {
  return (tile){.weights = frame->data + step->b.offset,
                .depth = step->depth,
                .panel_stride = (step->depth + (ptrdiff_t)1) * PANEL_BYTES,
                .op = step->op,
                .slope = load_real(frame->data + step->c.offset)};
}

INLINE void activate(const tile *t, vec *sums, int count) {
  if (t->op == DENSE_RELU) {
    UNROLLED for (int i = 0; i < count; i++) sums[i] = map_relu(sums[i], sums[i], sums[i]);
  } else if (t->op == DENSE_LEAKY_RELU) {
    vec slope = splat(t->slope);
    UNROLLED for (int i = 0; i < count; i++) sums[i] = map_leaky_relu(sums[i], slope, slope);
  }
}

/* ---- Rows layout: vectors run along outputs. An item is a row, or a repeat within one. ---- */

INLINE vec weight_vector(const tile *t, const char *weights, int v) {
  return load(weights + v / PANEL_VECTORS * t->panel_stride + v % PANEL_VECTORS * VECTOR_BYTES);
}

INLINE void rows_tile(const tile *t, const int items, const int vectors) {
  vec sums[TILE_ITEMS * TILE_VECTORS];
  const char *weights = t->weights;
  UNROLLED for (int s = 0; s < items * vectors; s++) sums[s] =
      weight_vector(t, weights, s % vectors);
  for (const char *input = t->input, *end = input + t->depth * SIZE; input != end; input += SIZE) {
    weights += PANEL_BYTES;
    UNROLLED for (int i = 0; i < items; i++) {
      vec x = splat(load_real(input + i * t->input_stride));
      UNROLLED for (int v = 0; v < vectors; v++) {
        sums[i * vectors + v] =
            multiply_add(weight_vector(t, weights, v), x, sums[i * vectors + v]);
      }
    }
  }
  activate(t, sums, items * vectors);
  UNROLLED for (int s = 0; s < items * vectors; s++) {
    store(t->target + s / vectors * t->target_stride + s % vectors * VECTOR_BYTES, sums[s]);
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

INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

INLINE void dense_lone_item(tile t, ptrdiff_t vectors) {
  for (; vectors > LONE_VECTORS; vectors -= LONE_VECTORS) {
    rows_tile(&t, 1, LONE_VECTORS);
    t.weights += LONE_VECTORS / PANEL_VECTORS * t.panel_stride;
    t.target += LONE_VECTORS * VECTOR_BYTES;
  }
  WITH_CONSTANT(vectors, LONE_VECTORS, rows_tile, &t, 1)
}

INLINE void items_tile(const tile *t, ptrdiff_t vectors, const int items) {
  WITH_CONSTANT(vectors, TILE_VECTORS, rows_tile, t, items)
}

/* The last vector of an item may run over into the next item, so those vectors go first. */
static void dense_items(const tile *all, ptrdiff_t items, ptrdiff_t vectors) {
  ptrdiff_t groups = (vectors + TILE_VECTORS - 1) / TILE_VECTORS;
  for (ptrdiff_t turn = 0; turn < groups; turn++) {
    ptrdiff_t first = (turn ? turn - 1 : groups - 1) * TILE_VECTORS;
    tile t = *all;
    t.weights += first / PANEL_VECTORS * t.panel_stride;
    t.target += first * VECTOR_BYTES;
    for (ptrdiff_t left = items; left > 0; left -= TILE_ITEMS) {
      WITH_CONSTANT(smaller(left, TILE_ITEMS), TILE_ITEMS, items_tile, &t,
                    smaller(vectors - first, TILE_VECTORS))
      t.input += TILE_ITEMS * t.input_stride;
      t.target += TILE_ITEMS * t.target_stride;
    }
  }
}

static __attribute__((noinline)) void dense_several(const plan_step *step, const frame *frame) {
  tile t = tile_of(step, frame);
  int repeated = step->repeats > 1;
  t.input_stride = repeated ? step->stride * (ptrdiff_t)SIZE : frame->row_bytes;
  t.target_stride = repeated ? step->count * (ptrdiff_t)SIZE : frame->row_bytes;
  for (ptrdiff_t r = 0; r < (repeated ? frame->rows : 1); r++) {
    t.input = frame->scratch + r * frame->row_bytes + step->a.offset;
    t.target = frame->scratch + r * frame->row_bytes + step->target;
    dense_items(&t, repeated ? step->repeats : frame->rows, (step->count + LANES - 1) / LANES);
  }
}

static void dense_rows(const plan_step *step, const frame *frame) {
  if (frame->rows > 1 || step->repeats > 1) {
    dense_several(step, frame);
    return;
  }
  tile t = tile_of(step, frame);
  t.input = frame->scratch + step->a.offset;
  t.target = frame->scratch + step->target;
  dense_lone_item(t, (step->count + LANES - 1) / LANES);
}

/* ---- Block layout: vectors run across rows. ---- */

INLINE void block_tile(const tile *t, const int vectors, const int outputs) {
  vec sums[BLOCK_VECTORS * TILE_OUTPUTS];
  const char *weights = t->weights, *input = t->input;
  UNROLLED for (int s = 0; s < outputs * vectors; s++) {
    sums[s] = splat(load_real(weights + s / vectors * SIZE));
  }
  for (const char *last = weights + t->depth * PANEL_BYTES; weights != last;) {
    weights += PANEL_BYTES;
    __builtin_prefetch(weights + t->panel_stride, 0, 2);
    vec x[BLOCK_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) x[v] = load(input + v * VECTOR_BYTES);
    UNROLLED for (int o = 0; o < outputs; o++) {
      vec weight = splat(load_real(weights + o * SIZE));
      UNROLLED for (int v = 0; v < vectors; v++) {
        sums[o * vectors + v] = multiply_add(weight, x[v], sums[o * vectors + v]);
      }
    }
    input += t->input_stride;
  }
  activate(t, sums, outputs * vectors);
  UNROLLED for (int s = 0; s < outputs * vectors; s++) {
    store(t->target + s / vectors * t->target_stride + s % vectors * VECTOR_BYTES, sums[s]);
  }
}

INLINE void block_outputs(tile t, ptrdiff_t count, const int vectors) {
  const char *panels = t.weights;
  for (size_t first = 0; first < (size_t)count; first += TILE_OUTPUTS) {
    t.weights = panels + first / PANEL * t.panel_stride + first % PANEL * SIZE;
    WITH_CONSTANT(smaller(count - first, TILE_OUTPUTS), TILE_OUTPUTS, block_tile, &t, vectors)
    t.target += TILE_OUTPUTS * t.target_stride;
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
      WITH_CONSTANT(smaller((width - r) / LANES, BLOCK_VECTORS), BLOCK_VECTORS, block_outputs, t,
                    step->count)
    }
  }
}
