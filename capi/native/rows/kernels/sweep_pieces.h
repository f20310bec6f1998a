/* The step that takes a function of one number from a table of polynomials. */
#pragma once

#include "sweep_compute.h"

enum { PIECE_BYTES = PIECE_TERMS * PIECE_PANEL * SIZE };

/* Where a block's rows lie in a table. */
typedef struct {
  int32_t offsets[MAX_BLOCK_ROWS]; /* of their pieces, in a panel */
  real places[MAX_BLOCK_ROWS];     /* in those, from -1 to 1 */
  int inside;                      /* how many lanes have a piece */
} located_rows;

INLINE void locate(located_rows *found, const char *heads, ptrdiff_t pieces, char *lines,
                   const pieces_lines *table, int lanes) {
  const char *lows = heads, *highs = lows + pieces * SIZE, *middles = highs + pieces * SIZE;
  const char *scales = middles + pieces * SIZE;
  found->inside = 0;
  for (int first = 0; first < lanes; first += LANES) {
    const vec x = load(lines + table->argument + first * SIZE);
    const vec rest = load(lines + table->rest + first * SIZE);
    bits passed = {0};
    for (ptrdiff_t i = 1; i < pieces; i++) passed -= (bits)(x >= load_real(lows + i * SIZE));
    for (int lane = 0; lane < LANES; lane++) {
      const ptrdiff_t at = passed[lane] * SIZE, row = first + lane;
      const int holds = x[lane] >= load_real(lows) && x[lane] <= load_real(highs + at);
      found->offsets[row] = passed[lane] * PIECE_BYTES;
      found->places[row] =
          holds ? (x[lane] - load_real(middles + at) + rest[lane]) * load_real(scales + at) : 0;
      found->inside += holds;
      store_real(lines + table->is_inside + row * SIZE, holds);
    }
  }
}

/* Each row has a piece of its own, so vectors run along the outputs and are then transposed. */
INLINE void evaluate_square(char *lines, const uint32_t *targets, const char *panel,
                            const int32_t *offsets, const real *places) {
  vec square[LANES];
  UNROLLED for (int lane = 0; lane < LANES; lane++) {
    const char *terms = panel + offsets[lane];
    const vec place = splat(places[lane]);
    vec sum = load(terms + (PIECE_TERMS - 1) * PIECE_PANEL * SIZE);
    UNROLLED for (int t = PIECE_TERMS - 2; t >= 0; t--) {
      sum = multiply_add(sum, place, load(terms + t * PIECE_PANEL * SIZE));
    }
    square[lane] = sum;
  }
  transpose(square);
  UNROLLED for (int lane = 0; lane < LANES; lane++) store(lines + targets[lane], square[lane]);
}

static bool sweep_pieces(const sweep_step *step, const block *block) {
  const pieces_lines *table = (const pieces_lines *)table_of(step, block);
  const char *panels = constant_at(block->forms, step->values);
  const ptrdiff_t count = step->count, panel_bytes = (ptrdiff_t)step->depth * PIECE_BYTES;
  const int lanes = vectors_of(block) * LANES;
  char *const lines = block->lines;
  located_rows rows;
  locate(&rows, constant_at(block->forms, step->biases), step->depth, lines, table, lanes);
  for (ptrdiff_t i = 0; rows.inside && i < count; i += LANES) {
    const char *panel = panels + i / PIECE_PANEL * panel_bytes + i % PIECE_PANEL * SIZE;
    for (int first = 0; first < lanes; first += LANES) {
      evaluate_square(lines + first * SIZE, table->outputs + i, panel, rows.offsets + first,
                      rows.places + first);
    }
  }
  return rows.inside == lanes;
}
