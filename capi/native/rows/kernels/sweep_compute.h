/* The steps of a region that compute: dense layers, sums of products and elementwise functions. */
#pragma once

#include "kernels/map.h"
#include "kernels/tile.h"
#include "rows/sweep_kernels.h"

enum { THIRD = LINE_BYTES / 3 / VECTOR_BYTES }; /* of a line, in vectors */

INLINE int vectors_of(const block *block) { return (block->rows + LANES - 1) / LANES; }

INLINE const uint32_t *table_of(const sweep_step *step, const block *block) {
  return (const uint32_t *)(block->data + step->table);
}

/* Defines `name`, which calls `body(step, block, lines, n)` with a constant n of 1, 2 or 3. */
#define DEFINE_THREE_WAYS(name, body)                                                \
  APART void name##_1(const sweep_step *step, const block *block, char *lines) {     \
    body(step, block, lines, 1);                                                     \
  }                                                                                  \
  APART void name##_2(const sweep_step *step, const block *block, char *lines) {     \
    body(step, block, lines, 2);                                                     \
  }                                                                                  \
  APART void name##_3(const sweep_step *step, const block *block, char *lines) {     \
    body(step, block, lines, 3);                                                     \
  }                                                                                  \
  INLINE void name(const sweep_step *step, const block *block, char *lines, int n) { \
    (n == 1 ? name##_1 : n == 2 ? name##_2 : name##_3)(step, block, lines);          \
  }

INLINE void dense_tile(char *lines, const uint32_t *inputs, const uint32_t *targets,
                       const char *weights, const char *biases, ptrdiff_t depth, const int vectors,
                       const int rows) {
  const factors f = {.a_row = SIZE, .b_panel = PANEL_BYTES};
  tile_sums sums;
  EACH_SUM(sums[r][v] = splat(load_real(biases + r * SIZE)))
  const uint32_t *end = inputs + depth;
  do {
    __builtin_prefetch(weights + 1024);
    add_term(sums, &f, weights, lines + *inputs, rows, vectors);
    weights += SWEEP_PANEL * SIZE;
  } while (++inputs < end);
  UNROLLED for (int r = 0; r < rows; r++) {
    char *target = lines + targets[r];
    UNROLLED for (int v = 0; v < vectors; v++) store(target + v * VECTOR_BYTES, sums[r][v]);
  }
}

INLINE void dense_strip(const sweep_step *step, const block *block, char *lines,
                        const int vectors) {
  const size_t count = step->count, depth = step->depth;
  const uint32_t *inputs = table_of(step, block);
  const char *panels = constant_at(block->forms, step->values);
  const char *all_biases = constant_at(block->forms, step->biases);
  for (uint32_t repeat = 0; repeat < step->repeats; repeat++, inputs += depth + count) {
    for (size_t first = 0; first < count;) {
      const char *weights =
          panels + (first / SWEEP_PANEL * depth * SWEEP_PANEL + first % SWEEP_PANEL) * SIZE;
      const char *biases = all_biases + first * SIZE;
      const uint32_t *targets = inputs + depth + first;
      if (first + ALONG_ITEMS.rows <= count) {
        dense_tile(lines, inputs, targets, weights, biases, depth, vectors, ALONG_ITEMS.rows);
        first += ALONG_ITEMS.rows;
      } else if (first + 2 <= count) {
        dense_tile(lines, inputs, targets, weights, biases, depth, vectors, 2);
        first += 2;
      } else {
        dense_tile(lines, inputs, targets, weights, biases, depth, vectors, 1);
        first += 1;
      }
    }
  }
}
DEFINE_THREE_WAYS(dense_by_vectors, dense_strip)

static void sweep_dense(const sweep_step *step, const block *block) {
  for (int done = 0; done < vectors_of(block); done += ALONG_ITEMS.vectors) {
    dense_by_vectors(step, block, block->lines + done * VECTOR_BYTES, vectors_of(block) - done);
  }
}

INLINE void add_terms(vec *sums, const char *lines, const uint32_t **table, const char **values,
                      uint32_t counts, const int factors, const int vectors) {
  for (uint32_t left = terms_with(counts, factors); left;
       left--, *table += factors, *values += SIZE) {
    const vec coefficient = splat(load_real(*values));
    UNROLLED for (int v = 0; v < vectors; v++) {
      const char *lane = lines + v * VECTOR_BYTES;
      vec product = coefficient;
      UNROLLED for (int f = 1; f < factors; f++) product *= load(lane + (*table)[f]);
      sums[v] = multiply_add(product, load(lane + (*table)[0]), sums[v]);
    }
  }
}

INLINE void sum_thirds(const sweep_step *step, const block *block, char *lines, const int thirds) {
  const int vectors = thirds * THIRD;
  const uint32_t *table = table_of(step, block);
  const char *values = constant_at(block->forms, step->values);
  for (uint32_t left = step->count; left; left--) {
    char *target = lines + *table++;
    const uint32_t counts = *table++;
    vec sums[3 * THIRD];
    /* Adding to this changes nothing, not even the sign of a zero. */
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] = -(vec){0};
    add_terms(sums, lines, &table, &values, counts, 1, vectors);
    add_terms(sums, lines, &table, &values, counts, 2, vectors);
    add_terms(sums, lines, &table, &values, counts, 3, vectors);
    UNROLLED for (int v = 0; v < vectors; v++) store(target + v * VECTOR_BYTES, sums[v]);
  }
}
DEFINE_THREE_WAYS(sums_by_thirds, sum_thirds)

static void sweep_sums(const sweep_step *step, const block *block) {
  sums_by_thirds(step, block, block->lines, (vectors_of(block) + THIRD - 1) / THIRD);
}

/* Operands that a function does not have are its last one again. */
INLINE void map_lines(elementwise *function, const sweep_step *step, const block *block) {
  const uint32_t *table = table_of(step, block), arity = step->depth;
  char *const lines = block->lines;
  const ptrdiff_t bytes = vectors_of(block) * VECTOR_BYTES;
  for (uint32_t left = step->count; left; left--, table += 1 + arity) {
    char *target = lines + table[0];
    const char *a = lines + table[1], *b = lines + table[1 + (arity > 1)];
    const char *c = lines + table[arity];
    for (ptrdiff_t i = 0; i < bytes; i += VECTOR_BYTES) {
      store(target + i, function(load(a + i), load(b + i), load(c + i)));
    }
  }
}

#define DEFINE_SWEEP_MAP(name)                                               \
  static void sweep_map_##name(const sweep_step *step, const block *block) { \
    map_lines(map_##name, step, block);                                      \
  }
REAL_MAPS(DEFINE_SWEEP_MAP)

static void sweep_map(const sweep_step *step, const block *block) {
#define MAP_ENTRY(name) sweep_map_##name,
  static compute_kernel *const maps[] = {REAL_MAPS(MAP_ENTRY)};
  maps[step->op](step, block);
}

static void prepare_lines(char *lines) {
  for (ptrdiff_t i = 0; i < LINE_BYTES; i += VECTOR_BYTES) {
    store(lines + ZERO_LINE * LINE_BYTES + i, splat(0));
    store(lines + ONE_LINE * LINE_BYTES + i, splat(1));
  }
}
