/* The register tiles of dense layers, which sum in one order in both layouts.
 *
 * An output starts from its bias and adds its terms in order. In a narrow layer the odd terms form
 * a second chain, which is added at the end: with few outputs, one row would otherwise spend its
 * time waiting for each multiply-add to finish.
 */
#pragma once

#include "kernels/map.h"
#include "kernels/terms.h"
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
  bool may_skip;
  const uint16_t *listed; /* the `depth` terms that are not skipped */
  const char *ahead;      /* the weights that are to be paired next */
} tile;

/* How a tile goes through its terms. The first two are also its number of chains. */
enum { ONE_CHAIN = 1, TWO_CHAINS = 2, AS_LISTED = 3 };

INLINE tile tile_of(const plan_step *step, const frame *frame) {
  return (tile){.weights = constant_in(frame, step->b),
                .biases = constant_in(frame, step->c),
                .depth = step->depth,
                .panel_stride = panel_rows(step) * PANEL_BYTES,
                .op = step->op,
                .slope = constant_in(frame, step->d),
                .may_skip = step->a.flags & OPERAND_SPARSE};
}

INLINE int is_narrow(const plan_step *step) { return step->count <= NARROW_VECTORS * LANES; }

INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* Adds all terms to `sums` by `add(tile, sums, k, ...)`, and applies the activation. */
#define SUM_TERMS(t, sums, count, chains, add, ...)                      \
  do {                                                                   \
    ptrdiff_t k = 0;                                                     \
    if (chains == AS_LISTED) {                                           \
      for (; k < t->depth; k++) add(t, sums, t->listed[k], __VA_ARGS__); \
    } else if (chains == TWO_CHAINS) {                                   \
      vec odd[MOST_SUMS];                                                \
      UNROLLED for (int s = 0; s < count; s++) odd[s] = splat(0);        \
      for (; k + 1 < t->depth; k += 2) {                                 \
        add(t, sums, k, __VA_ARGS__);                                    \
        add(t, odd, k + 1, __VA_ARGS__);                                 \
      }                                                                  \
      if (k < t->depth) add(t, sums, k, __VA_ARGS__);                    \
      UNROLLED for (int s = 0; s < count; s++) sums[s] += odd[s];        \
    } else {                                                             \
      do add(t, sums, k, __VA_ARGS__);                                   \
      while (++k < t->depth);                                            \
    }                                                                    \
    activate(t, sums, count);                                            \
  } while (0)

INLINE void activate(const tile *t, vec *sums, int count) {
  /* A term that is skipped could have changed only the sign of a zero, which this drops. */
  if (t->may_skip) {
    UNROLLED for (int i = 0; i < count; i++) sums[i] += splat(0);
  }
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
  const char *first =
      t->weights + v / PANEL_VECTORS * t->panel_stride + v % PANEL_VECTORS * VECTOR_BYTES;
#if PAIRED
  return load_paired(first + 2 * row * PANEL_BYTES, PANEL_BYTES);
#else
  return load(first + row * PANEL_BYTES);
#endif
}

INLINE void rows_term(const tile *t, vec *sums, ptrdiff_t k, const int items, const int vectors) {
  UNROLLED for (int i = 0; i < items; i++) {
    vec x = splat(load_real(t->input + i * t->input_stride + k * SIZE));
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums[i * vectors + v] = add_term(panel_vector(t, k, v), x, sums[i * vectors + v]);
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

INLINE ptrdiff_t vectors_of(const plan_step *step) { return (step->count + LANES - 1) / LANES; }

INLINE void dense_lone(tile t, ptrdiff_t all, const int chains) {
  for (ptrdiff_t left = all, vectors; left > 0; left -= vectors) {
    /* A last tile of few vectors would wait on its sums, so the last two share evenly. */
    vectors = left <= LONE_VECTORS || left >= 2 * LONE_VECTORS
                  ? smaller(left, LONE_VECTORS)
                  : (left / 2 + PANEL_VECTORS - 1) / PANEL_VECTORS * PANEL_VECTORS;
    WITH_CONSTANT(vectors, LONE_VECTORS, rows_tile, &t, chains, 1)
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

/* ---- Block layout: vectors run across rows. ---- */

INLINE void block_term(const tile *t, vec *sums, ptrdiff_t k, const int vectors,
                       const int outputs) {
  const char *weights = t->weights + k * PANEL_BYTES, *input = t->input + k * t->input_stride;
#if PAIRED
  UNROLLED for (int i = 0; i < outputs / TILE_OUTPUTS; i++) {
    __builtin_prefetch(t->ahead + (k * (outputs / TILE_OUTPUTS) + i) * PANEL_BYTES, 0, 2);
  }
#else
  if (outputs >= TILE_OUTPUTS) __builtin_prefetch(weights + PREFETCH_BYTES, 0, 2);
#endif
  vec x[BLOCK_VECTORS];
  UNROLLED for (int v = 0; v < vectors; v++) x[v] = load_once(input + v * VECTOR_BYTES);
  UNROLLED for (int o = 0; o < outputs; o++) {
    vec weight = splat(load_real(weights + o * SIZE));
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums[o * vectors + v] = add_term(weight, x[v], sums[o * vectors + v]);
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
  if (PAIRED) t.ahead += first / TILE_OUTPUTS * t.depth * PANEL_BYTES;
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

typedef void block_kernel(const tile *layer, ptrdiff_t count);
typedef void strip_kernel(const plan_step *step, const frame *frame, const tile *t,
                          ptrdiff_t vectors);

/* A strip is one repeat of as many rows as a tile takes. */
INLINE void for_each_strip(const plan_step *step, const frame *frame, strip_kernel *kernel) {
  const ptrdiff_t width = frame->rows, line = width * SIZE;
  tile t = tile_of(step, frame);
  t.input_stride = t.target_stride = line;
  for (ptrdiff_t repeat = 0; repeat < step->repeats; repeat++) {
    for (ptrdiff_t r = 0; r < width; r += BLOCK_VECTORS * LANES) {
      char *rows = frame->scratch + r * SIZE;
      t.input = rows + step->a.offset * width + repeat * step->stride * line;
      t.target = rows + step->target * width + repeat * step->count * line;
      kernel(step, frame, &t, smaller((width - r) / LANES, BLOCK_VECTORS));
    }
  }
}
