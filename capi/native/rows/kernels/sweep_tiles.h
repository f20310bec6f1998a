/* The step that runs one channel's work on a tile of channels, for one vector of rows at a time. */
#pragma once

#include "sweep_move.h"

enum {
  /* So many channels are in registers at a time. */
  AT_ONCE = REGISTERS / 2,
  /* A cell holds one vector, so on most CPUs it is smaller than the record allows for. */
  SHRINK = CELL_BYTES / VECTOR_BYTES
};

INLINE vec load_cell(const char *slot, int channel) { return load(slot + channel * VECTOR_BYTES); }

INLINE void add_own_factors(vec sums[AT_ONCE], const tile_term *term, vec scale, const char *slots,
                            const char *lines, const int own, const int shared,
                            const int is_first) {
  UNROLLED for (int f = own; f < own + shared; f++) scale *= load(lines + term->factors[f]);
  const char *a = slots + term->factors[0] / SHRINK, *b = slots + term->factors[1] / SHRINK;
  const char *c = slots + term->factors[2] / SHRINK;
  UNROLLED for (int i = 0; i < AT_ONCE; i++) {
    vec product = scale, last = own ? load_cell(a, i) : splat(1);
    if (own > 2) product *= load_cell(c, i);
    if (own > 1) product *= load_cell(b, i);
    sums[i] = is_first ? product * last : multiply_add(product, last, sums[i]);
  }
}

INLINE void add_tile_term(vec sums[AT_ONCE], const tile_term *term, const char *value,
                          const char *slots, const char *lines, const int is_first) {
  const vec scale = splat(load_real(value));
  const uint32_t own = term->own, is_short = term->factors[2] == ONE_LINE * LINE_BYTES;
  if (own == 1 && is_short) {
    add_own_factors(sums, term, scale, slots, lines, 1, 1, is_first);
  } else if (own == 2 && is_short) {
    add_own_factors(sums, term, scale, slots, lines, 2, 0, is_first);
  } else if (own == 1) {
    add_own_factors(sums, term, scale, slots, lines, 1, 2, is_first);
  } else if (own == 2) {
    add_own_factors(sums, term, scale, slots, lines, 2, 1, is_first);
  } else if (own == 3) {
    add_own_factors(sums, term, scale, slots, lines, 3, 0, is_first);
  } else {
    add_own_factors(sums, term, scale, slots, lines, 0, 3, is_first);
  }
}

/* Eight at a time on every CPU, so that all have one order of summation. */
INLINE vec with_channels(vec total, const vec sums[AT_ONCE]) {
  UNROLLED for (const vec *x = sums; x < sums + AT_ONCE; x += 8) {
    total += ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
  }
  return total;
}

/* For AT_ONCE channels from `channel` on, whose cells begin at `slots`. */
INLINE void run_items(const sweep_step *step, const block *block, char *lines, char *slots,
                      ptrdiff_t channel) {
  const char *values = constant_at(block->forms, step->values), *data = block->data;
  const tile_item *next = (const tile_item *)table_of(step, block);
  for (uint32_t left = step->count; left; left--) {
    const tile_item item = *next;
    const tile_term *term = (const tile_term *)(next + 1), *end = term + item.term_count;
    const uint32_t *own_lines = (const uint32_t *)(data + item.lines) + channel;
    char *slot = slots + item.place / SHRINK;
    next = (const tile_item *)end;
    if (item.kind == TILE_TAKE) {
      UNROLLED for (int i = 0; i < AT_ONCE; i++) {
        store(slot + i * VECTOR_BYTES, load(lines + own_lines[i]));
      }
      continue;
    }
    vec sums[AT_ONCE];
    add_tile_term(sums, term, values, slots, lines, 1);
    while (values += SIZE, ++term < end) add_tile_term(sums, term, values, slots, lines, 0);
    if (item.kind == TILE_TOTAL) {
      char *total = lines + item.place;
      store(total, with_channels(channel ? load(total) : -(vec){0}, sums));
    } else if (item.kind == TILE_GIVE) {
      UNROLLED for (int i = 0; i < AT_ONCE; i++) store(lines + own_lines[i], sums[i]);
    } else {
      UNROLLED for (int i = 0; i < AT_ONCE; i++) store(slot + i * VECTOR_BYTES, sums[i]);
    }
  }
}

INLINE void run_tile(const sweep_step *tiles, const block *block, const bound_move *moves,
                     ptrdiff_t tile, int first) {
  char *slots = block->lines + (size_t)tiles->column * LINE_BYTES;
  for (const sweep_step *step = tiles + 1; step <= tiles + tiles->count; step++) {
    if (step->kind == SWEEP_ITEMS) {
      for (ptrdiff_t own = 0; own < TILE_CHANNELS; own += AT_ONCE) {
        run_items(step, block, block->lines + first * SIZE, slots + own * VECTOR_BYTES,
                  tile * TILE_CHANNELS + own);
      }
      continue;
    }
    vector_move move = vector_at(step, block, &moves->rows, first);
    move.scratch = slots;
    move.shrink = SHRINK;
    move.rows.start += tile * move.count * SIZE;
    if (moves->kind == SWEEP_GATHER) gather_vector(move);
    if (moves->kind == SWEEP_SCATTER) scatter_vector(move);
    if (moves->kind == SWEEP_STORE) store_vector(move);
    moves++;
  }
}

/* A tile goes through all steps at once, so that its values stay in the first cache. */
static void sweep_tiles(const sweep_step *tiles, const block *block, const bound_move *moves) {
  for (ptrdiff_t tile = 0; tile < tiles->repeats; tile++) {
    for (int first = 0; first < block->rows; first += LANES) {
      run_tile(tiles, block, moves, tile, first);
    }
  }
}
