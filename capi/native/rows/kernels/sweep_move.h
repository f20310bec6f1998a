/* The steps of a region that move values between lines and the rows of arrays. */
#pragma once

#include "sweep_compute.h"

/* One vector of a block's rows, on its way between an array and scratch memory. */
typedef struct {
  char *scratch;
  const uint32_t *table; /* offsets in it, times `shrink` */
  int shrink;
  ptrdiff_t count;
  moved_rows rows;
  int left; /* the block's rows from these on */
} vector_move;

INLINE char *place_of(const vector_move *move, ptrdiff_t column) {
  return move->scratch + move->table[column] / move->shrink;
}

INLINE void find_rows(char *rows[LANES], const moved_rows *moved) {
  UNROLLED for (int lane = 0; lane < LANES; lane++) {
    rows[lane] = moved->start + moved->numbers[lane] * moved->stride;
  }
}

/* The lanes that name a row. Rows come sorted by an index, so a vector often names one or two. */
INLINE bits name_row(const int32_t *numbers, int32_t row) {
  int32_t lanes __attribute__((vector_size(LANES * sizeof(int32_t))));
  memcpy(&lanes, numbers, sizeof lanes);
  return __builtin_convertvector(lanes == row, bits);
}

INLINE void gather_vector(const vector_move move) {
  const int32_t *numbers = move.rows.numbers;
  const char *first = move.rows.start + numbers[0] * move.rows.stride;
  const char *last = move.rows.start + numbers[LANES - 1] * move.rows.stride;
  const bits is_first = name_row(numbers, numbers[0]);
  if (!any_bits(~is_first)) {
    for (ptrdiff_t i = 0; i < move.count; i += LANES) {
      UNROLLED for (int lane = 0; lane < LANES; lane++) {
        store(place_of(&move, i + lane), splat(load_real(first + (i + lane) * SIZE)));
      }
    }
    return;
  }
  if (!any_bits(~(is_first | name_row(numbers, numbers[LANES - 1])))) {
    for (ptrdiff_t i = 0; i < move.count; i += LANES) {
      UNROLLED for (int lane = 0; lane < LANES; lane++) {
        const ptrdiff_t at = (i + lane) * SIZE;
        const vec a = splat(load_real(first + at)), b = splat(load_real(last + at));
        store(place_of(&move, i + lane), choose_bits(is_first, a, b));
      }
    }
    return;
  }
  char *rows[LANES];
  find_rows(rows, &move.rows);
  for (ptrdiff_t i = 0; i < move.count; i += LANES) {
    vec square[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
      square[lane] = load(rows[lane] + i * SIZE);
      __builtin_prefetch(rows[lane] + (i + move.count) * SIZE, 0, 2); /* for the next tile */
    }
    transpose(square);
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        store(place_of(&move, i + lane), square[lane]);
  }
}

INLINE void load_square(vec square[LANES], const vector_move *move, ptrdiff_t column) {
  UNROLLED for (int lane = 0; lane < LANES; lane++) square[lane] =
      load(place_of(move, column + lane));
  transpose(square);
}

/* A spare lane writes the last row's values again. */
INLINE void store_vector(const vector_move move) {
  const ptrdiff_t whole = move.count / LANES * LANES;
  char *rows[LANES];
  find_rows(rows, &move.rows);
  for (ptrdiff_t i = 0; i < whole; i += LANES) {
    vec square[LANES];
    load_square(square, &move, i);
    UNROLLED for (int lane = 0; lane < LANES; lane++) store(rows[lane] + i * SIZE, square[lane]);
  }
  for (ptrdiff_t i = whole; i < move.count; i++) {
    const char *line = place_of(&move, i);
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
      store_real(rows[lane] + i * SIZE, load_real(line + lane * SIZE));
    }
  }
}

/* Every column takes its rows one by one and in order, however they are grouped. */
INLINE void scatter_vector(const vector_move move) {
  const int32_t *numbers = move.rows.numbers;
  const int is_one_row = move.left >= LANES && !any_bits(~name_row(numbers, numbers[0]));
  for (ptrdiff_t i = 0; i < move.count; i += LANES) {
    vec square[LANES];
    load_square(square, &move, i);
    char *columns = move.rows.start + i * SIZE, *row = columns + numbers[0] * move.rows.stride;
    vec sum = load(row) + square[0];
    if (is_one_row) {
      UNROLLED for (int lane = 1; lane < LANES; lane++) sum += square[lane];
    } else {
      UNROLLED for (int lane = 1; lane < LANES; lane++) {
        if (lane == move.left) break;
        if (numbers[lane] != numbers[lane - 1]) {
          store(row, sum);
          row = columns + numbers[lane] * move.rows.stride;
          sum = load(row);
        }
        sum += square[lane];
      }
    }
    store(row, sum);
  }
}

INLINE vector_move vector_at(const sweep_step *step, const block *block, const moved_rows *moved,
                             int first) {
  return (vector_move){.scratch = block->lines + first * SIZE,
                       .table = table_of(step, block),
                       .shrink = 1,
                       .count = step->count,
                       .rows = {moved->start, moved->stride, moved->numbers + first},
                       .left = block->rows - first};
}

#define DEFINE_SWEEP_MOVE(name)                                                                   \
  static void sweep_##name(const sweep_step *step, const block *block, const moved_rows *moved) { \
    for (int first = 0; first < block->rows; first += LANES) {                                    \
      name##_vector(vector_at(step, block, moved, first));                                        \
    }                                                                                             \
  }
DEFINE_SWEEP_MOVE(gather)
DEFINE_SWEEP_MOVE(store)
DEFINE_SWEEP_MOVE(scatter)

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
