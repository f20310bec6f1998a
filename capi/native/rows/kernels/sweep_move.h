/* The steps of a region that move values between lines and the rows of arrays. */
#pragma once

#include "sweep_compute.h"

/* Rows come sorted by an index, so a whole vector of them often names one row. */
INLINE int are_one_row(const int32_t *numbers) {
  int32_t differences = 0;
  UNROLLED for (int lane = 1; lane < LANES; lane++) differences |= numbers[lane] ^ numbers[0];
  return !differences;
}

static void sweep_gather(const sweep_step *step, const block *block, const moved_rows *moved) {
  const uint32_t *table = table_of(step, block);
  const ptrdiff_t count = step->count;
  for (int first = 0; first < block->rows; first += LANES) {
    char *lines = block->lines + first * SIZE;
    const char *rows[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
      rows[lane] = moved->start + moved->numbers[first + lane] * moved->stride;
    }
    if (are_one_row(moved->numbers + first)) {
      for (ptrdiff_t i = 0; i < count; i++)
        store(lines + table[i], splat(load_real(rows[0] + i * SIZE)));
      continue;
    }
    for (ptrdiff_t i = 0; i < count; i += LANES) {
      vec square[LANES];
      UNROLLED for (int lane = 0; lane < LANES; lane++) square[lane] = load(rows[lane] + i * SIZE);
      transpose(square);
      UNROLLED for (int lane = 0; lane < LANES; lane++)
          store(lines + table[i + lane], square[lane]);
    }
  }
}

INLINE void load_square(vec square[LANES], const char *lines, const uint32_t *table) {
  UNROLLED for (int lane = 0; lane < LANES; lane++) square[lane] = load(lines + table[lane]);
  transpose(square);
}

static void sweep_store(const sweep_step *step, const block *block, const moved_rows *moved) {
  const uint32_t *table = table_of(step, block);
  const ptrdiff_t count = step->count, whole = count / LANES * LANES;
  for (int first = 0; first < block->rows; first += LANES) {
    const char *lines = block->lines + first * SIZE;
    char *rows[LANES];
    /* A spare lane writes the last row's values again. */
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
      rows[lane] = moved->start + moved->numbers[first + lane] * moved->stride;
    }
    for (ptrdiff_t i = 0; i < whole; i += LANES) {
      vec square[LANES];
      load_square(square, lines, table + i);
      UNROLLED for (int lane = 0; lane < LANES; lane++) store(rows[lane] + i * SIZE, square[lane]);
    }
    for (ptrdiff_t i = whole; i < count; i++) {
      const char *line = lines + table[i];
      UNROLLED for (int lane = 0; lane < LANES; lane++) {
        store_real(rows[lane] + i * SIZE, load_real(line + lane * SIZE));
      }
    }
  }
}

/* Every column takes its rows one by one and in order, however they are grouped. */
static void sweep_scatter(const sweep_step *step, const block *block, const moved_rows *moved) {
  const uint32_t *table = table_of(step, block);
  const ptrdiff_t count = step->count;
  for (int first = 0; first < block->rows; first += LANES) {
    const char *lines = block->lines + first * SIZE;
    const int left = block->rows - first;
    vec square[LANES];
    char *rows[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
      rows[lane] = moved->start + moved->numbers[first + lane] * moved->stride;
    }
    if (left >= LANES && are_one_row(moved->numbers + first)) {
      for (ptrdiff_t i = 0; i < count; i += LANES) {
        load_square(square, lines, table + i);
        vec sum = load(rows[0] + i * SIZE);
        UNROLLED for (int lane = 0; lane < LANES; lane++) sum += square[lane];
        store(rows[0] + i * SIZE, sum);
      }
      continue;
    }
    for (ptrdiff_t i = 0; i < count; i += LANES) {
      load_square(square, lines, table + i);
      UNROLLED for (int lane = 0; lane < LANES; lane++) {
        if (lane < left) store(rows[lane] + i * SIZE, load(rows[lane] + i * SIZE) + square[lane]);
      }
    }
  }
}

/* Each row has a matrix of its own, so here vectors run along the outputs. */
static void sweep_chosen(const sweep_step *step, const block *block, const moved_rows *moved) {
  enum { VECTORS = 4, OUTPUTS = VECTORS * LANES, PANEL = CHOSEN_PANEL_BYTES / SIZE };
  const size_t count = step->count, depth = step->depth;
  for (int row = 0; row < vectors_of(block) * LANES; row++) {
    const char *matrix = moved->start + moved->numbers[row] * moved->stride;
    char *lane = block->lines + row * SIZE;
    for (size_t first = 0; first < count; first += OUTPUTS) {
      const char *panel = matrix + (first / PANEL * depth * PANEL + first % PANEL) * SIZE;
      const uint32_t *inputs = table_of(step, block);
      for (uint32_t repeat = 0; repeat < step->repeats; repeat++, inputs += depth + count) {
        vec sums[VECTORS] = {0};
        for (size_t i = 0; i < depth; i++) {
          const vec x = splat(load_real(lane + inputs[i]));
          const char *weights = panel + i * CHOSEN_PANEL_BYTES;
          UNROLLED for (int v = 0; v < VECTORS; v++) {
            sums[v] = multiply_add(load(weights + v * VECTOR_BYTES), x, sums[v]);
          }
        }
        char results[VECTORS * VECTOR_BYTES];
        UNROLLED for (int v = 0; v < VECTORS; v++) store(results + v * VECTOR_BYTES, sums[v]);
        for (size_t o = 0; o < OUTPUTS && first + o < count; o++) {
          store_real(lane + inputs[depth + first + o], load_real(results + o * SIZE));
        }
      }
    }
  }
}

static void add_row(char *to, const char *from, ptrdiff_t bytes) {
  for (ptrdiff_t i = 0; i < bytes; i += VECTOR_BYTES) store(to + i, load(to + i) + load(from + i));
}

INLINE void copy_line(char *to, const char *from) {
  UNROLLED for (int i = 0; i < LINE_BYTES; i += VECTOR_BYTES) store(to + i, load(from + i));
}

static void sweep_save(const sweep_step *step, const block *block, char *aside) {
  const uint32_t *table = table_of(step, block), *end = table + step->count;
  for (const char *lines = block->lines; table < end; aside += LINE_BYTES)
    copy_line(aside, lines + *table++);
}

static void sweep_restore(const sweep_step *step, const block *block, const char *aside) {
  const uint32_t *table = table_of(step, block), *end = table + step->count;
  for (char *lines = block->lines; table < end; aside += LINE_BYTES)
    copy_line(lines + *table++, aside);
}
