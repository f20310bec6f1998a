/* Matrix products. Vectors run along the columns. Whatever the tile, an element sums its terms in
 * order within runs of fixed length, adds the runs in order, and then its addend. */
#pragma once

#include "kernels/map.h"
#include "kernels/terms.h"
#include "vectors.h"

#if !PAIRED
#include "planes.h"
#endif

enum {
  PER_PANEL = PANEL_BYTES / VECTOR_BYTES,
  TILE_ROWS = 6,
  TILE_COLUMNS = REGISTERS / 8, /* in vectors */
  TALL_ROWS = 12                /* of a tile with one column */
};

typedef struct {
  const char *a, *b, *addend;
  char *c;
  ptrdiff_t a_row, a_stride, b_stride, panel_stride, c_row, addend_row;
  ptrdiff_t terms, last_lanes;
  bool continues, relu; /* c holds the sum of earlier runs */
} product_tile;

INLINE void multiply_tile(const product_tile *t, const int rows, const int columns) {
  vec sums[TALL_ROWS][LONE_COLUMNS];
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < columns; v++) sums[r][v] = splat(0);
  }
  const char *a = t->a, *b = t->b;
  const ptrdiff_t a_row = t->a_row, panel_stride = t->panel_stride;
  for (ptrdiff_t k = t->terms; k > 0; k--, a += t->a_stride, b += t->b_stride) {
    vec right[LONE_COLUMNS];
    UNROLLED for (int v = 0; v < columns; v++) {
      const char *from = b + v / PER_PANEL * panel_stride + v % PER_PANEL * VECTOR_BYTES;
#if PAIRED
      right[v] = rows == 1 ? load_paired(from, PANEL_BYTES) : load(from);
#else
      right[v] = load(from);
#endif
    }
    UNROLLED for (int r = 0; r < rows; r++) {
      vec left = splat(load_real(a + r * a_row));
      UNROLLED for (int v = 0; v < columns; v++) sums[r][v] = add_term(left, right[v], sums[r][v]);
    }
  }
  const ptrdiff_t last_lanes = t->last_lanes;
#define EACH_SUM(start, pitch, ...) EACH_VECTOR(rows, columns, start, pitch, __VA_ARGS__)
#define FETCH(from) (v + 1 < columns ? load(from) : load_part(from, last_lanes))
  if (t->continues) EACH_SUM(t->c, t->c_row, sums[r][v] += FETCH(at))
  if (t->addend) EACH_SUM(t->addend, t->addend_row, sums[r][v] += FETCH(at))
  if (t->relu) {
    UNROLLED for (int i = 0; i < rows * columns; i++) {
      sums[i / columns][i % columns] = at_least(sums[i / columns][i % columns], splat(0));
    }
  }
  if (last_lanes == LANES) {
    EACH_SUM(t->c, t->c_row, store(at, sums[r][v]))
  } else {
    EACH_SUM(t->c, t->c_row,
             v + 1 < columns ? store(at, sums[r][v]) : store_part(at, sums[r][v], last_lanes))
  }
#undef FETCH
#undef EACH_SUM
}

/* clang-format off */
#if REGISTERS == 32
#define WIDER_TILES(X, rows) X(rows, 3) X(rows, 4)
#define TALLER_TILES(X) X(TALL_ROWS, 1) X(TALL_ROWS, 2)
#else
#define WIDER_TILES(X, rows)
#define TALLER_TILES(X) X(TALL_ROWS, 1)
#endif
#define TILES_OF(X, rows) X(rows, 1) X(rows, 2) WIDER_TILES(X, rows)
#define PRODUCT_TILES(X)                                                                  \
  X(1, 1) X(1, 2) X(1, 3) X(1, 4) X(1, 5) X(1, 6) X(1, 7) X(1, 8) TILES_OF(X, 2)          \
  TILES_OF(X, 3) TILES_OF(X, 4) TILES_OF(X, 5) TILES_OF(X, 6) TALLER_TILES(X)
/* clang-format on */

#define DEFINE_TILE(rows, columns) \
  static void tile_##rows##_##columns(const product_tile *t) { multiply_tile(t, rows, columns); }
PRODUCT_TILES(DEFINE_TILE)

#define TILE_ENTRY(rows, columns) [rows][columns] = tile_##rows##_##columns,
static void (*const product_tiles[TALL_ROWS + 1][LONE_COLUMNS + 1])(const product_tile *) = {
    PRODUCT_TILES(TILE_ENTRY)};

/* One strip of columns, down all the rows, so that its part of b stays in the first cache. */
INLINE void multiply_strip(product_tile t, ptrdiff_t rows, ptrdiff_t columns) {
  const ptrdiff_t most = product_tiles[TALL_ROWS][columns] ? TALL_ROWS : TILE_ROWS;
  for (ptrdiff_t count; rows > 0; rows -= count) {
    count = rows >= most && rows != most + 1 && rows != most + 2 ? most
            : rows <= TILE_ROWS                                  ? rows
                                                                 : least_of(rows / 2, TILE_ROWS);
    product_tiles[count][columns](&t);
    t.a += count * t.a_row;
    t.c += count * t.c_row;
    if (t.addend) t.addend += count * t.addend_row;
  }
}

INLINE ptrdiff_t column_offset(const contract_job *job, size_t column) {
  if (job->b_step) return (ptrdiff_t)column * job->b_step;
  return column * SIZE / PANEL_BYTES * job->panel_stride + column * SIZE % PANEL_BYTES;
}

#if PAIRED
/* Makes `t` a tile of pairs. A run's first strip pairs a, and a lone row pairs b as it reads. */
INLINE void pair_strip(product_tile *t, ptrdiff_t rows, ptrdiff_t columns, bool is_first,
                       char *scratch) {
  t->terms /= 2;
  const ptrdiff_t pitch = (parts_of(t->terms, LANES) | 1) * VECTOR_BYTES;
  for (ptrdiff_t r = 0; is_first && r < rows; r++) {
    pair_neighbours(scratch + r * pitch, t->a + r * t->a_row, t->terms);
  }
  t->a = scratch;
  t->a_row = pitch;
  t->b_stride = 2 * PANEL_BYTES;
  if (rows == 1) return;
  char *const panels = scratch + rows * pitch;
  const ptrdiff_t panel_stride = (t->terms | 1) * PANEL_BYTES;
  for (ptrdiff_t v = 0; v < columns; v++) {
    pair_lines(panels + v * panel_stride, t->b + v * t->panel_stride, PANEL_BYTES, t->terms, 1);
  }
  t->b = panels;
  t->b_stride = PANEL_BYTES;
  t->panel_stride = panel_stride;
}
#else
/* Makes the columns of a strip of b adjacent, in scratch memory that stays in the cache. */
INLINE void pack_strip(const contract_job *job, product_tile *t, ptrdiff_t columns, char *scratch) {
  const ptrdiff_t pitch = columns * VECTOR_BYTES, length = (columns - 1) * LANES + t->last_lanes;
  plane_0_0(&(plane){scratch, t->b, t->terms, pitch, t->b_stride, length, SIZE, job->b_step, 0, 0});
  t->b = scratch;
  t->b_stride = pitch;
}
#endif

INLINE void multiply_block(const contract_job *job, product_tile block, ptrdiff_t rows,
                           ptrdiff_t length, char *scratch) {
  const ptrdiff_t vectors = (size_t)(length + LANES - 1) / LANES;
  const ptrdiff_t most = rows == 1 ? LONE_COLUMNS : TILE_COLUMNS;
  ptrdiff_t done = 0;
  do {
    const bool is_last = job->k - done <= RUN_TERMS;
    for (ptrdiff_t v = 0, columns; v < vectors; v += columns) {
      const ptrdiff_t left = vectors - v;
      /* A narrow last strip would wait on its sums, so the last two share evenly. */
      columns = PER_PANEL == 1 && left > most && left < 2 * most ? left / 2 : least_of(left, most);
      product_tile t = block;
      t.a += done * t.a_stride;
      t.b += done * t.b_stride + column_offset(job, v * LANES);
      t.c += v * VECTOR_BYTES;
      t.addend = is_last && t.addend ? t.addend + v * VECTOR_BYTES : NULL;
      t.terms = least_of(job->k - done, RUN_TERMS);
      t.last_lanes = least_of(length - (v + columns - 1) * LANES, LANES);
      t.continues = done > 0;
      t.relu = is_last && job->relu;
#if PAIRED
      pair_strip(&t, rows, columns, v == 0, scratch);
#else
      if (job->b_step) pack_strip(job, &t, columns, scratch);
#endif
      multiply_strip(t, rows, columns);
    }
  } while ((done += RUN_TERMS) < job->k);
}

INLINE char *matrix_of(const contract_job *job, const view *of, int64_t index) {
  char *start = address_of(of->at);
  return index ? start + offset_within(index, job->rank, job->c->shape, of->strides) : start;
}

typedef void block_product(const contract_job *job, product_tile block, ptrdiff_t rows,
                           ptrdiff_t columns, char *scratch);

INLINE bool run_blocks(block_product *multiply, const contract_job *job, int64_t first, int64_t end,
                       char *scratch) {
  const int32_t rank = job->rank;
  for (int64_t task = first; task < end; task++) {
    int64_t index = 0, row = 0, column = 0;
    if (task) {
      row = task % job->row_blocks * CONTRACT_ROWS;
      column = task / job->row_blocks % job->column_blocks * job->block_columns;
      index = task / job->row_blocks / job->column_blocks;
    }
    product_tile t = {.a_row = job->a->strides[rank],
                      .a_stride = job->a->strides[rank + 1],
                      .b_stride = job->b_stride,
                      .panel_stride = job->panel_stride,
                      .c_row = job->c->strides[rank]};
    t.a = matrix_of(job, job->a, index) + row * t.a_row;
    t.b = matrix_of(job, job->b, index) + column_offset(job, column);
    t.c = matrix_of(job, job->c, index) + row * t.c_row + column * SIZE;
    if (job->addend) {
      t.addend_row = job->addend->strides[rank];
      t.addend = matrix_of(job, job->addend, index) + row * t.addend_row + column * SIZE;
    }
    multiply(job, t, least_of(job->m - row, CONTRACT_ROWS),
             least_of(job->n - column, job->block_columns), scratch);
  }
  return true;
}

#if !PAIRED
static bool lone_row_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)first, (void)end, (void)scratch;
  const contract_job *job = untyped;
  const size_t last = job->n - 1;
  product_tile t = {.a = address_of(job->a->at),
                    .b = address_of(job->b->at),
                    .addend = job->addend ? address_of(job->addend->at) : NULL,
                    .c = address_of(job->c->at),
                    .a_stride = job->a->strides[job->rank + 1],
                    .b_stride = job->b_stride,
                    .panel_stride = job->panel_stride,
                    .terms = job->k,
                    .last_lanes = last % LANES + 1,
                    .relu = job->relu};
  product_tiles[1][last / LANES + 1](&t);
  return true;
}
#endif

static bool contract_run(const void *job, int64_t first, int64_t end, char *scratch) {
  return run_blocks(multiply_block, job, first, end, scratch);
}
