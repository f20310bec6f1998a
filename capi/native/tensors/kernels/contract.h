/* Matrix products. Vectors run along the columns. Whatever the tile, an element sums its terms in
 * order within runs of fixed length, adds the runs in order, and then its addend. */
#pragma once

#include "kernels/map.h"
#include "kernels/tile.h"
#include "vectors.h"

enum { TALL_ROWS = 12 }; /* of a tile with few vectors */

typedef struct {
  const char *a, *b, *addend;
  char *c;
  ptrdiff_t a_row, a_stride, b_stride, panel_stride, c_row, addend_row;
  ptrdiff_t terms, last_lanes;
  bool continues, relu; /* c holds the sum of earlier runs */
} product_tile;

INLINE void multiply_tile(const product_tile *t, const int of_gaps, const int rows,
                          const int vectors) {
  const factors f = {.a = t->a,
                     .b = t->b,
                     .terms = t->terms,
                     .a_row = t->a_row,
                     .a_term = t->a_stride,
                     .b_term = t->b_stride,
                     .b_panel = t->panel_stride,
                     .of_gaps = of_gaps};
  tile_sums sums;
  EACH_SUM(sums[r][v] = splat(0))
  sum_terms(sums, f, ONE_CHAIN, rows, vectors);
  const ptrdiff_t last_lanes = t->last_lanes;
#define FETCH(from) (v + 1 < vectors ? load(from) : load_part(from, last_lanes))
  if (t->continues) EACH_VECTOR(t->c, t->c_row, sums[r][v] += FETCH(at))
  if (t->addend) EACH_VECTOR(t->addend, t->addend_row, sums[r][v] += FETCH(at))
#undef FETCH
  if (t->relu) EACH_SUM(sums[r][v] = at_least(sums[r][v], splat(0)))
  if (last_lanes == LANES) {
    EACH_VECTOR(t->c, t->c_row, store(at, sums[r][v]))
  } else {
    EACH_VECTOR(t->c, t->c_row,
                v + 1 < vectors ? store(at, sums[r][v]) : store_part(at, sums[r][v], last_lanes))
  }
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

typedef void (*const tile_table[TALL_ROWS + 1][LONE_COLUMNS + 1])(const product_tile *);

#define DEFINE_TILE(rows, columns) \
  static void tile_##rows##_##columns(const product_tile *t) { multiply_tile(t, 0, rows, columns); }
#define TILE_ENTRY(rows, columns) [rows][columns] = tile_##rows##_##columns,
PRODUCT_TILES(DEFINE_TILE)
static tile_table product_tiles = {PRODUCT_TILES(TILE_ENTRY)};

/* One strip of columns, down all the rows, so that its part of b stays in the first cache. */
INLINE void multiply_strip(tile_table tiles, product_tile t, ptrdiff_t rows, ptrdiff_t columns) {
  const ptrdiff_t most = tiles[TALL_ROWS][columns] ? TALL_ROWS : ALONG_OUTPUTS.rows;
  for (ptrdiff_t count; rows > 0; rows -= count) {
    count = rows >= most && rows != most + 1 && rows != most + 2 ? most
            : rows <= ALONG_OUTPUTS.rows ? rows
                                         : least_of(rows / 2, ALONG_OUTPUTS.rows);
    tiles[count][columns](&t);
    t.a += count * t.a_row;
    t.c += count * t.c_row;
    if (t.addend) t.addend += count * t.addend_row;
  }
}

INLINE ptrdiff_t column_offset(const contract_job *job, size_t column) {
  if (job->b_step) return (ptrdiff_t)column * job->b_step;
  return column * SIZE / PANEL_BYTES * job->panel_stride + column * SIZE % PANEL_BYTES;
}

/* Makes the columns of a strip of b adjacent, in scratch memory that stays in the cache. */
INLINE void pack_strip(const contract_job *job, product_tile *t, ptrdiff_t columns, char *scratch) {
  const ptrdiff_t pitch = columns * VECTOR_BYTES, length = (columns - 1) * LANES + t->last_lanes;
  job->copy(&(plane){scratch, t->b, t->terms, pitch, t->b_stride, length, SIZE, job->b_step, 0, 0});
  t->b = scratch;
  t->b_stride = pitch;
}

INLINE void sum_block(tile_table tiles, const contract_job *job, product_tile block, ptrdiff_t rows,
                      ptrdiff_t length, char *scratch) {
  const ptrdiff_t vectors = (size_t)(length + LANES - 1) / LANES;
  const ptrdiff_t most = rows == 1 ? LONE_COLUMNS : ALONG_OUTPUTS.vectors;
  const ptrdiff_t run = RUN_TERMS >> PAIRED;
  ptrdiff_t done = 0;
  do {
    const bool is_last = job->k - done <= run;
    product_tile whole = block;
    whole.a += (done << PAIRED) * block.a_stride;
    whole.terms = least_of(job->k - done, run);
    if (ALONG_OUTPUTS.pack) {
      whole.a_row = (parts_of(whole.terms, LANES) | 1) * VECTOR_BYTES;
      ALONG_OUTPUTS.pack(scratch, whole.a_row, whole.a, block.a_row, rows, whole.terms);
      whole.a = scratch;
    }
    for (ptrdiff_t v = 0, columns; v < vectors; v += columns) {
      const ptrdiff_t left = vectors - v;
      /* A narrow last strip would wait on its sums, so the last two share evenly. */
      columns =
          PANEL_VECTORS == 1 && left > most && left < 2 * most ? left / 2 : least_of(left, most);
      product_tile t = whole;
      t.b += done * t.b_stride + column_offset(job, v * LANES);
      t.c += v * VECTOR_BYTES;
      t.addend = is_last && t.addend ? t.addend + v * VECTOR_BYTES : NULL;
      t.last_lanes = least_of(length - (v + columns - 1) * LANES, LANES);
      t.continues = done > 0;
      t.relu = is_last && job->relu;
      if (job->b_step) pack_strip(job, &t, columns, scratch);
      multiply_strip(tiles, t, rows, columns);
    }
  } while ((done += run) < job->k);
}

INLINE void multiply_block(const contract_job *job, product_tile block, ptrdiff_t rows,
                           ptrdiff_t length, char *scratch) {
  sum_block(product_tiles, job, block, rows, length, scratch);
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
#define DEFINE_GAP_TILE(rows, columns) \
  static void gaps_##rows##_##columns(const product_tile *t) { multiply_tile(t, 1, rows, columns); }
#define GAP_ENTRY(rows, columns) [rows][columns] = gaps_##rows##_##columns,
PRODUCT_TILES(DEFINE_GAP_TILE)
static tile_table gap_tiles = {PRODUCT_TILES(GAP_ENTRY)};

INLINE void sum_gaps_of_block(const contract_job *job, product_tile block, ptrdiff_t rows,
                              ptrdiff_t length, char *scratch) {
  sum_block(gap_tiles, job, block, rows, length, scratch);
}

static bool gaps_run(const void *job, int64_t first, int64_t end, char *scratch) {
  return run_blocks(sum_gaps_of_block, job, first, end, scratch);
}

INLINE void multiply_lone_strip(const contract_job *job, size_t first, size_t length) {
  const size_t last = length - 1;
  product_tile t = {.a = address_of(job->a->at),
                    .b = address_of(job->b->at) + column_offset(job, first),
                    .addend = job->addend ? address_of(job->addend->at) + first * SIZE : NULL,
                    .c = address_of(job->c->at) + first * SIZE,
                    .a_stride = job->a->strides[job->rank + 1],
                    .b_stride = job->b_stride,
                    .panel_stride = job->panel_stride,
                    .terms = job->k,
                    .last_lanes = last % LANES + 1,
                    .relu = job->relu};
  product_tiles[1][last / LANES + 1](&t);
}

/* A wide row goes through b one way and the next time the other, so that each turn of a recurrent
 * layer starts with the strip that is still in the first cache. */
static bool lone_row_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)first, (void)end, (void)scratch;
  enum { STRIP = LANES * (PANEL_VECTORS > 1 ? LONE_COLUMNS : LONE_COLUMNS / 2) };
  static _Thread_local bool goes_back;
  const contract_job *job = untyped;
  if (job->n <= LONE_COLUMNS * LANES) {
    multiply_lone_strip(job, 0, job->n);
    return true;
  }
  const bool is_back = goes_back = !goes_back;
  for (ptrdiff_t strips = parts_of(job->n, STRIP), i = 0; i < strips; i++) {
    const ptrdiff_t column = (is_back ? strips - 1 - i : i) * STRIP;
    multiply_lone_strip(job, column, least_of(job->n - column, STRIP));
  }
  return true;
}
#endif

static bool contract_run(const void *job, int64_t first, int64_t end, char *scratch) {
  return run_blocks(multiply_block, job, first, end, scratch);
}
