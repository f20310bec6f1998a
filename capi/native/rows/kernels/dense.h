/* Dense layers, which sum in one order in both layouts.
 *
 * An output starts from its bias and adds its terms in order. In a narrow layer the odd terms form
 * a second chain, which is added at the end: with few outputs, one row would otherwise spend its
 * time waiting for each multiply-add to finish.
 */
#pragma once

#include "kernels/map.h"
#include "rows/row_kernels.h"

enum {
  PANEL = PANEL_BYTES / SIZE,
  PANEL_VECTORS = PANEL_BYTES / VECTOR_BYTES,
  /* A layer is narrow if its outputs fit in this many vectors, which are as many outputs in each
     set. */
  NARROW_VECTORS = 2 * PANEL_VECTORS,
  /* Register tiles of the rows layout: one item by many vectors, or several items by a few. */
  LONE_VECTORS = 8,
  TILE_VECTORS = REGISTERS == 32 || PANEL_VECTORS == 4 ? 4 : 2,
  NARROW_TILE_VECTORS = PANEL_VECTORS == 1 ? 2 : 4,
  TILE_ITEMS = REGISTERS == 16 && PANEL_VECTORS == 4 ? 2 : 4,
  /* The register tile of the block layout is BLOCK_VECTORS by this many outputs, */
  TILE_OUTPUTS = REGISTERS / 4,
  /* or one vector by this many. */
  THIN_OUTPUTS = 2 * TILE_OUTPUTS < PANEL ? 2 * TILE_OUTPUTS : PANEL,
  MOST_SUMS = 32,
  /* Weights are read in the order that they lie, and fetched into the second cache this far ahead.
   */
  PREFETCH_BYTES = 8192
};

/* A tile in a function of its own keeps its sums in registers. Inlined, GCC spills some. */
#define APART static __attribute__((noinline))

/* What a tile works on. Its outputs, or its items, are `target_stride` bytes apart. */
typedef struct {
  const char *weights, *biases, *input;
  char *target;
  ptrdiff_t depth, panel_stride, input_stride, target_stride;
  uint32_t op;
  const char *slope;
} tile;

INLINE tile tile_of(const plan_step *step, const frame *frame) {
  return (tile){.weights = constant_in(frame, step->b),
                .biases = constant_in(frame, step->c),
                .depth = step->depth,
                .panel_stride = panel_rows(step) * PANEL_BYTES,
                .op = step->op,
                .slope = constant_in(frame, step->d)};
}

INLINE int is_narrow(const plan_step *step) { return step->count <= NARROW_VECTORS * LANES; }

INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* Adds all terms to `sums` by `add_term(tile, sums, k, ...)`, and applies the activation. */
#define SUM_TERMS(t, sums, count, chains, add_term, ...)          \
  do {                                                            \
    ptrdiff_t k = 0;                                              \
    if (chains == 2) {                                            \
      vec odd[MOST_SUMS];                                         \
      UNROLLED for (int s = 0; s < count; s++) odd[s] = splat(0); \
      for (; k + 1 < t->depth; k += 2) {                          \
        add_term(t, sums, k, __VA_ARGS__);                        \
        add_term(t, odd, k + 1, __VA_ARGS__);                     \
      }                                                           \
      if (k < t->depth) add_term(t, sums, k, __VA_ARGS__);        \
      UNROLLED for (int s = 0; s < count; s++) sums[s] += odd[s]; \
    } else {                                                      \
      do add_term(t, sums, k, __VA_ARGS__);                       \
      while (++k < t->depth);                                     \
    }                                                             \
    activate(t, sums, count);                                     \
  } while (0)

INLINE void activate(const tile *t, vec *sums, int count) {
  if (t->op == DENSE_RELU) {
    UNROLLED for (int i = 0; i < count; i++) sums[i] = map_relu(sums[i], sums[i], sums[i]);
  } else if (t->op == DENSE_LEAKY_RELU) {
    vec slope = splat(load_real(t->slope));
    UNROLLED for (int i = 0; i < count; i++) sums[i] = map_leaky_relu(sums[i], slope, slope);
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

/* ---- Rows layout: vectors run along outputs. An item is a row, or a repeat within one. ---- */

INLINE vec panel_vector(const tile *t, ptrdiff_t row, int v) {
  return load(t->weights + v / PANEL_VECTORS * t->panel_stride + row * PANEL_BYTES +
              v % PANEL_VECTORS * VECTOR_BYTES);
}

INLINE void rows_term(const tile *t, vec *sums, ptrdiff_t k, const int items, const int vectors) {
  UNROLLED for (int i = 0; i < items; i++) {
    vec x = splat(load_real(t->input + i * t->input_stride + k * SIZE));
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums[i * vectors + v] = multiply_add(panel_vector(t, k, v), x, sums[i * vectors + v]);
    }
  }
}

INLINE void rows_tile(const tile *t, const int chains, const int items, const int vectors) {
  vec sums[MOST_SUMS];
  UNROLLED for (int s = 0; s < items * vectors; s++) sums[s] =
      load(t->biases + s % vectors * VECTOR_BYTES);
  SUM_TERMS(t, sums, items * vectors, chains, rows_term, items, vectors);
  UNROLLED for (int s = 0; s < items * vectors; s++) {
    store(t->target + s / vectors * t->target_stride + s % vectors * VECTOR_BYTES, sums[s]);
  }
}

INLINE tile lone_tile(const plan_step *step, const frame *frame) {
  tile t = tile_of(step, frame);
  t.input = frame->scratch + step->a.offset;
  t.target = frame->scratch + step->target;
  return t;
}

INLINE ptrdiff_t vectors_of(const plan_step *step) { return (step->count + LANES - 1) / LANES; }

APART void dense_lone_wide(const plan_step *step, const frame *frame) {
  tile t = lone_tile(step, frame);
  for (ptrdiff_t left = vectors_of(step), vectors; left > 0; left -= vectors) {
    /* A last tile of few vectors would wait on its sums, so the last two share evenly. */
    vectors = left <= LONE_VECTORS || left >= 2 * LONE_VECTORS
                  ? smaller(left, LONE_VECTORS)
                  : (left / 2 + PANEL_VECTORS - 1) / PANEL_VECTORS * PANEL_VECTORS;
    WITH_CONSTANT(vectors, LONE_VECTORS, rows_tile, &t, 1, 1)
    t.weights += vectors / PANEL_VECTORS * t.panel_stride;
    t.biases += vectors * VECTOR_BYTES;
    t.target += vectors * VECTOR_BYTES;
  }
}

INLINE void items_tile(const tile *t, ptrdiff_t vectors, const int chains, const int items){
    WITH_CONSTANT(vectors, (chains == 2 ? NARROW_TILE_VECTORS : TILE_VECTORS), rows_tile, t, chains,
                  items)}

/* The last vector of an item may run over into the next item, so those vectors go first. */
INLINE void dense_items(const tile *all, ptrdiff_t items, ptrdiff_t vectors, const int chains) {
  const ptrdiff_t tile_vectors = chains == 2 ? NARROW_TILE_VECTORS : TILE_VECTORS;
  const ptrdiff_t tile_items = TILE_ITEMS * TILE_VECTORS / tile_vectors / chains;
  ptrdiff_t groups = (vectors + tile_vectors - 1) / tile_vectors;
  for (ptrdiff_t turn = 0; turn < groups; turn++) {
    ptrdiff_t first = (turn ? turn - 1 : groups - 1) * tile_vectors;
    tile t = *all;
    t.weights += first / PANEL_VECTORS * t.panel_stride;
    t.biases += first * VECTOR_BYTES;
    t.target += first * VECTOR_BYTES;
    for (ptrdiff_t left = items; left > 0; left -= tile_items) {
      WITH_CONSTANT(smaller(left, tile_items), tile_items, items_tile, &t,
                    smaller(vectors - first, tile_vectors), chains)
      t.input += tile_items * t.input_stride;
      t.target += tile_items * t.target_stride;
    }
  }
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
    WITH_CONSTANT(vectors_of(step), NARROW_VECTORS, rows_tile, &t, 2, 1)
  }
}

/* ---- Block layout: vectors run across rows. ---- */

INLINE void block_term(const tile *t, vec *sums, ptrdiff_t k, const int vectors,
                       const int outputs) {
  const char *weights = t->weights + k * PANEL_BYTES, *input = t->input + k * t->input_stride;
  if (outputs >= TILE_OUTPUTS) __builtin_prefetch(weights + PREFETCH_BYTES, 0, 2);
  vec x[BLOCK_VECTORS];
  UNROLLED for (int v = 0; v < vectors; v++) x[v] = load_once(input + v * VECTOR_BYTES);
  UNROLLED for (int o = 0; o < outputs; o++) {
    vec weight = splat(load_real(weights + o * SIZE));
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums[o * vectors + v] = multiply_add(weight, x[v], sums[o * vectors + v]);
    }
  }
}

INLINE void block_tile(const tile *t, const int chains, const int vectors, const int outputs) {
  vec sums[MOST_SUMS];
  UNROLLED for (int s = 0; s < outputs * vectors; s++) {
    sums[s] = splat(load_real(t->biases + s / vectors * SIZE));
  }
  SUM_TERMS(t, sums, outputs * vectors, chains, block_term, vectors, outputs);
  char *target = t->target;
  UNROLLED for (int o = 0; o < outputs; o++, target += t->target_stride) {
    UNROLLED for (int v = 0; v < vectors; v++)
        store(target + v * VECTOR_BYTES, sums[o * vectors + v]);
  }
}

INLINE tile from_output(const tile *layer, size_t first) {
  tile t = *layer;
  t.weights += first / PANEL * t.panel_stride + first % PANEL * SIZE;
  t.biases += first * SIZE;
  t.target += first * t.target_stride;
  return t;
}

/* Defines block_CHAINS_VECTORS, which computes all outputs in tiles as large as will fit. */
#define DEFINE_BLOCK(chains, vectors, outputs)                                                \
  APART void whole_tile_##chains##_##vectors(const tile *layer, ptrdiff_t first) {            \
    tile t = from_output(layer, first);                                                       \
    block_tile(&t, chains, vectors, outputs);                                                 \
  }                                                                                           \
  APART void block_##chains##_##vectors(const tile *layer, ptrdiff_t count) {                 \
    enum { MOST = outputs < 8 ? outputs : 8 };                                                \
    ptrdiff_t first = 0;                                                                      \
    for (; first + outputs <= count; first += outputs) {                                      \
      whole_tile_##chains##_##vectors(layer, first);                                          \
    }                                                                                         \
    for (; first < count; first += MOST) {                                                    \
      tile t = from_output(layer, first);                                                     \
      WITH_CONSTANT(smaller(count - first, MOST), smaller(MOST, outputs - 1), block_tile, &t, \
                    chains, vectors)                                                          \
    }                                                                                         \
  }
DEFINE_BLOCK(1, 1, THIN_OUTPUTS)
DEFINE_BLOCK(1, 2, TILE_OUTPUTS)
DEFINE_BLOCK(1, 3, TILE_OUTPUTS)
DEFINE_BLOCK(2, 1, TILE_OUTPUTS)
DEFINE_BLOCK(2, 2, TILE_OUTPUTS / 2)
DEFINE_BLOCK(2, 3, TILE_OUTPUTS / 2)

static void dense_block(const plan_step *step, const frame *frame) {
  static void (*const blocks[2][BLOCK_VECTORS])(const tile *, ptrdiff_t) = {
      {block_1_1, block_1_2, block_1_3}, {block_2_1, block_2_2, block_2_3}};
  const ptrdiff_t width = frame->rows, line = width * SIZE;
  tile t = tile_of(step, frame);
  t.input_stride = t.target_stride = line;
  for (ptrdiff_t repeat = 0; repeat < step->repeats; repeat++) {
    for (ptrdiff_t r = 0; r < width; r += BLOCK_VECTORS * LANES) {
      char *rows = frame->scratch + r * SIZE;
      t.input = rows + step->a.offset * width + repeat * step->stride * line;
      t.target = rows + step->target * width + repeat * step->count * line;
      blocks[is_narrow(step)][smaller((width - r) / LANES, BLOCK_VECTORS) - 1](&t, step->count);
    }
  }
}
