/* The record of a region, which ferrule/_native/rows/regions/record.py writes.
 *
 * A *domain* is one of the call's sizes, such as the atoms or the edges. A *band* takes the rows of
 * a domain through its steps, a block at a time. In a block each value is a *line* of scratch
 * memory, with an element for each row. Steps name lines by their offsets in bytes, which lie in a
 * table in the plan's data section. docs/internals/rows.md says more.
 */
#pragma once

#include "format.h"

enum {
  LINE_BYTES = 192,
  /* The first lines hold zeros and ones. */
  ZERO_LINE = 0,
  ONE_LINE = 1,
  FIXED_LINES = 2,
  /* A dense step's weights come in panels of this many outputs. */
  SWEEP_PANEL = 8,
  /* Those of a chosen step come in panels whose rows have this size. */
  CHOSEN_PANEL_BYTES = 256,
  /* A step that moves rows has a table of a multiple of this many lines. */
  MOVE_GROUP = 16,
  TERM_COUNT_BITS = 10,
  /* A *tile* is so many channels of one vector of rows. Each of its values has a *slot*, with a
   * *cell* for each channel. */
  TILE_CHANNELS = 16,
  CELL_BYTES = 64,
  SLOT_BYTES = TILE_CHANNELS * CELL_BYTES,
  MAX_TILE_MOVES = 128,
  /* The polynomials of a table have so many terms, and come in panels of so many outputs. */
  PIECE_TERMS = 12,
  PIECE_PANEL = 16,
  MAX_PIECES = 1 << 10
};

/* In place of the number of an index: each row's own number, or always the first row. */
#define OWN_ROWS UINT32_MAX
#define FIRST_ROW (UINT32_MAX - 1)

/* The domains, indices, arrays, bands and steps follow it, in that order. */
typedef struct {
  uint32_t dtype, line_count;
  uint32_t input_count, result_count;
  uint32_t domain_count, index_count, array_count, band_count, step_count;
} region_header;

typedef struct {
  /* The index by which its rows are sorted, or OWN_ROWS. Rows with one value of it stay together.
   */
  uint32_t order;
  uint32_t table_columns, kept_lines; /* the memory for each row, and for each block */
} region_domain;

/* An int64 input, which names a row of the target for each row of the domain. */
typedef struct {
  uint32_t operand, domain, target;
} region_index;

/* Row-major, with a row for each of its domain. A table is the region's own. */
typedef struct {
  uint32_t is_table, domain, width;
  uint32_t place; /* the number of an operand, or a table's first among its domain's columns */
} region_array;

typedef struct {
  uint32_t domain, first_step, step_count;
  uint32_t held_lines; /* for each block */
  uint32_t row_cost;   /* roughly, in real32 multiply-adds */
} region_band;

/* What a step's table holds, and what the step does:
 *
 * dense:   `repeats` times, `depth` inputs and `count` outputs. The values are panels of `depth`
 *          rows of weights, and each output has a bias.
 * sums:    for each of `count` outputs: its line, the numbers of its terms with one, two and three
 *          factors in one word, and their factors. Each term has a value, its coefficient.
 * map:     `count` times, an output and `depth` operands of the function `op`.
 * gather:  the lines that take `count` columns of the array, from the rows that the index names.
 * store:   the lines that give them, for each row's own place.
 * scatter: the lines that are added to them, in a table that starts as zeros.
 * save:    the lines to put aside, from line `column` of the kept ones, or if `op` of those held
 *          only within the band.
 * restore: the lines that take them back.
 * barrier: all blocks of a chunk pass the earlier steps before any goes on.
 * chosen:  as for dense, without biases. The panels are the row of the array that the index names.
 * tiles:   the next `count` steps run for each of `repeats` tiles, on `depth` slots that begin at
 *          line `column`. They are items, gathers and scatters. Those two name cells in place of
 *          lines, and go on to the next columns with each tile, over `depth` more in all.
 * items:   `count` times, a `tile_item` and its terms. Each term has a value, its coefficient.
 * pieces:  a `pieces_lines` with `count` outputs, which are polynomials on `depth` pieces. The
 * values are panels of each piece's terms from the constant one up. The biases are four rows: the
 *          pieces' low ends in order, their high ends, their middles, and the inverses of half
 *          their widths. If all rows lie in a piece, the next `repeats` steps are skipped.
 */
enum {
  SWEEP_DENSE,
  SWEEP_SUMS,
  SWEEP_MAP,
  SWEEP_GATHER,
  SWEEP_STORE,
  SWEEP_SCATTER,
  SWEEP_SAVE,
  SWEEP_RESTORE,
  SWEEP_BARRIER,
  SWEEP_CHOSEN,
  SWEEP_TILES,
  SWEEP_ITEMS,
  SWEEP_PIECES
};

typedef struct {
  uint32_t argument, rest; /* the second is what the first lacks of a more precise number */
  uint32_t is_inside;      /* takes 1 for the rows that lie in a piece, and 0 for the others */
  uint32_t outputs[];
} pieces_lines;

/* What an item does, for each channel:
 *
 * sum:   puts the sum of its terms in the slot at `place`.
 * give:  puts it in the channel's own line.
 * total: adds it to those of the other channels, in the line at `place`.
 * take:  copies the channel's own line to the slot at `place`.
 */
enum { TILE_SUM, TILE_GIVE, TILE_TOTAL, TILE_TAKE };

typedef struct {
  uint32_t kind, place, term_count;
  uint32_t lines; /* an offset in the data section, where each channel has a line */
} tile_item;

/* The first `own` factors are slots. The others are lines, which all channels share. */
typedef struct {
  uint32_t own, factors[3];
} tile_term;

typedef struct {
  uint32_t kind, op;
  uint32_t needs[2]; /* a bit for each result that needs it; the last is for all further ones */
  uint32_t count, depth, repeats;
  uint32_t table; /* an offset in the data section */
  plan_constant values, biases;
  uint32_t array, index, column;
} sweep_step;

typedef struct {
  const region_header *header;
  const region_domain *domains;
  const region_index *indices;
  const region_array *arrays;
  const region_band *bands;
  const sweep_step *steps;
} region_parts;

static inline region_parts parts_of(const char *record) {
  region_parts parts = {.header = (const region_header *)record};
  parts.domains = (const region_domain *)(parts.header + 1);
  parts.indices = (const region_index *)(parts.domains + parts.header->domain_count);
  parts.arrays = (const region_array *)(parts.indices + parts.header->index_count);
  parts.bands = (const region_band *)(parts.arrays + parts.header->array_count);
  parts.steps = (const sweep_step *)(parts.bands + parts.header->band_count);
  return parts;
}

static inline uint32_t terms_with(uint32_t counts, int factors) {
  return counts >> (factors - 1) * TERM_COUNT_BITS & ((1u << TERM_COUNT_BITS) - 1);
}
