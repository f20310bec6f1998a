/* Fused maps: a short program runs over tile after tile, each of which fits the first cache. */
#pragma once

#include "chain.h"
#include "combine.h"
#include "elementwise.h"

static map_function *function_for(int64_t code, int64_t elements) {
#define ABREAST_CASE(name) \
  case MAP_##name:         \
    return abreast_##name;
  if (elements >= 4 * ABREAST * LANES) {
    switch (code) { COMMON_MAPS(ABREAST_CASE) }
  }
#define REAL_CASE(name) \
  case MAP_##name:      \
    return run_real_##name;
#define INTEGER_CASE(name)  \
  case CODE_INTEGER_##name: \
    return run_integer_##name;
#define FOLD_CASE(code, function, none) \
  case CODE_FOLD + code:                \
    return fold_##function;
  switch (code) {
    REAL_MAPS(REAL_CASE)
    PAIRED_MAPS(REAL_CASE)
    IF_WIDE(INTEGER_MAPS(INTEGER_CASE))
    COMBINATIONS(FOLD_CASE)
    REAL_CASE(copy)
    default:
      return NULL;
  }
}

typedef struct {
  int64_t outer, line, start;
  ptrdiff_t lines, length;
} map_tile;

INLINE map_tile tile_of(const map_job *job, int64_t task) {
  const int64_t start = task % job->length_tiles * job->tile_length,
                rest = task / job->length_tiles;
  if (job->has_lines_outermost) {
    return (map_tile){rest % job->outer_count, rest / job->outer_count * job->tile_lines, start, 0,
                      0};
  }
  return (map_tile){rest / job->line_tiles, rest % job->line_tiles * job->tile_lines, start, 0, 0};
}

/* The same for the next task, without a division. */
INLINE void next_tile(const map_job *job, map_tile *tile) {
  if ((tile->start += job->tile_length) < job->length_tiles * job->tile_length) return;
  tile->start = 0;
  if (job->has_lines_outermost) {
    if (++tile->outer == job->outer_count) tile->outer = 0, tile->line += job->tile_lines;
  } else if ((tile->line += job->tile_lines) >= job->lines) {
    tile->line = 0, tile->outer++;
  }
}

INLINE char *tile_start(const map_job *job, const map_slot *slot, const map_tile *tile) {
  char *start = address_of(slot->at) + tile->line * slot->line;
  if (tile->outer) start += offset_within(tile->outer, job->rank, job->shape, slot->strides);
  int64_t along = slot->mode == SLOT_FOLDED ? tile->start / (STRIP_BYTES / SIZE) : tile->start;
  return start + along * slot->step;
}

/* Vectors that are stored across two lines of the cache take twice as long. */
INLINE map_tile cut_to_size(const map_job *job, map_tile tile) {
  int64_t end = tile.start + job->tile_length;
  if (job->aligns) {
    const map_tile line = {tile.outer, tile.line, 0, 0, 0};
    end += -(uintptr_t)tile_start(job, job->operand, &line) % 64 / SIZE - job->tile_length;
    tile.start = least_of(most_of(end - job->tile_length, 0), job->length);
  }
  tile.lines = least_of(job->tile_lines, job->lines - tile.line);
  tile.length = least_of(end, job->length) - tile.start;
  return tile;
}

/* `copied` is where the line started that a flat tile's slot already repeats. */
INLINE lane open_slot(const map_job *job, int32_t number, const map_tile *tile, lane own,
                      const char **copied) {
  const map_slot *slot = &job->operand[number];
  char *start = tile_start(job, slot, tile);
  if (slot->mode == SLOT_DIRECT || slot->mode == SLOT_FOLDED) {
    return (lane){start, slot->line, VECTOR_BYTES};
  }
  ptrdiff_t lines = slot->line ? tile->lines : 1;
  if (slot->mode == SLOT_SPREAD) {
    for (ptrdiff_t i = 0; i < lines; i++) {
      store(own.start + i * VECTOR_BYTES, spread(start + i * slot->line));
    }
    return (lane){own.start, slot->line ? VECTOR_BYTES : 0, 0};
  }
  if (number < job->outputs || *copied == start) return own;
  const bool repeats = job->is_flat && !slot->line;
  if (repeats) *copied = start, lines = job->tile_lines;
  slot->move(&(plane){own.start, start, lines, own.line, slot->line, tile->length, SIZE, slot->step,
                      job->dtype, slot->dtype});
  return (lane){own.start, slot->line || repeats ? own.line : 0, VECTOR_BYTES};
}

/* A turn of a small scan is mostly overhead. */
static bool lone_map_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)first, (void)end;
  const map_job *job = untyped;
  const ptrdiff_t lines = job->lines, length = job->length;
  const ptrdiff_t pitch = job->pitch, slot_bytes = job->slot_bytes;
  lane lanes[MAX_SLOTS], *next = lanes;
  for (const map_slot *slot = job->operand; next < lanes + job->operands; slot++) {
    *next++ = (lane){address_of(slot->at), slot->line, VECTOR_BYTES};
  }
  for (; next < lanes + job->slots; scratch += slot_bytes)
    *next++ = (lane){scratch, pitch, VECTOR_BYTES};
  const map_instruction *each = job->instructions, *const last = each + job->instruction_count;
  for (; each < last; each++) each->function(each, lanes, lines, length);
  return true;
}

static bool map_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const map_job *job = untyped;
  const ptrdiff_t pitch = job->pitch, slot_bytes = job->slot_bytes;
  lane lanes[MAX_SLOTS];
  const char *copied[MAX_SLOTS];
  for (int32_t i = 0; i < job->operands; i++) copied[i] = NULL;
  for (int32_t i = job->operands; i < job->slots; i++) {
    lanes[i] = (lane){scratch + i * slot_bytes, pitch, VECTOR_BYTES};
  }
  map_tile next = first ? tile_of(job, first) : (map_tile){0};
  for (; first < end; first++, next_tile(job, &next)) {
    const map_tile tile = cut_to_size(job, next);
    for (int32_t i = 0; i < job->operands; i++) {
      lanes[i] = open_slot(job, i, &tile, (lane){scratch + i * slot_bytes, pitch, VECTOR_BYTES},
                           &copied[i]);
    }
    const map_instruction *each = job->instructions, *const last = each + job->instruction_count;
    for (; each < last; each += most_of(each->link.length, 1)) {
      const bool as_one = job->is_flat && each->code < CODE_FOLD;
      const ptrdiff_t lines = as_one ? 1 : tile.lines,
                      length = tile.length * (as_one ? tile.lines : 1);
      if (each->link.length) {
        run_chain(job, each, lanes, lines, length);
      } else {
        each->function(each, lanes, lines, length);
      }
    }
    for (int32_t i = 0; i < job->outputs; i++) {
      const map_slot *slot = &job->operand[i];
      if (slot->mode != SLOT_MOVED) continue;
      slot->move(&(plane){tile_start(job, slot, &tile), lanes[i].start, tile.lines, slot->line,
                          pitch, tile.length, slot->step, SIZE, slot->dtype, job->dtype});
    }
  }
  return true;
}
