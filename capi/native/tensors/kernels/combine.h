/* Sums, products and extremes: along the lines of a map's tile, or across an outer axis. */
#pragma once

#include "elementwise.h"

#define WHOLE_NUMBER(value) ((vec)((real_bits)(value) + (bits){0}))

/* The code, the function, and what combining nothing gives. */
#define COMBINATIONS(X)                                                             \
  X(MAP_add, map_add, splat(0))                                                     \
  X(MAP_mul, map_mul, splat(1))                                                     \
  X(MAP_maximum, map_maximum, splat(-INFINITY))                                     \
  X(MAP_minimum, map_minimum, splat(INFINITY))                                      \
  IF_WIDE(X(CODE_INTEGER_add, integer_add, WHOLE_NUMBER(0))                         \
              X(CODE_INTEGER_mul, integer_mul, WHOLE_NUMBER(1))                     \
                  X(CODE_INTEGER_maximum, integer_maximum, WHOLE_NUMBER(INT64_MIN)) \
                      X(CODE_INTEGER_minimum, integer_minimum, WHOLE_NUMBER(INT64_MAX)))

/* A line of up to this many elements is combined in order, and a longer one in four chains. */
enum { SHORT_LINE = 8 * WIDE_LANES };

INLINE vec load_last(vec none, const char *x, ptrdiff_t count) {
  return choose(lane_numbers() < (real_bits)count, load_part(x, count), none);
}

INLINE void combine_short_lines(elementwise *combine, vec none, vec *totals, const int count,
                                lane from, ptrdiff_t length) {
#define EACH_LINE(vector, ...)                                                          \
  UNROLLED for (int i = 0; i < count; i++) {                                            \
    const char *x = from.start + ((vector) * PARTS + part) * from.step + i * from.line; \
    own[i] = __VA_ARGS__;                                                               \
  }
  const ptrdiff_t whole = (size_t)most_of(length - 1, 0) / WIDE_LANES;
  vec parts[PARTS][LANES];
  for (int part = 0; part < PARTS; part++) {
    const ptrdiff_t last = lanes_in_part(length - whole * WIDE_LANES, part);
    vec own[LANES];
    EACH_LINE(whole, part && !last ? none : load_last(none, x, last))
    for (ptrdiff_t v = 0; v < whole; v++) EACH_LINE(v, combine(own[i], load(x), none))
    UNROLLED for (int i = 0; i < count; i++) parts[part][i] = own[i];
  }
  UNROLLED for (int i = 0; i < count; i++) totals[i] = combine_parts(combine, parts, i);
#undef EACH_LINE
}

INLINE vec combine_long_line(elementwise *combine, vec none, const char *x, ptrdiff_t step,
                             ptrdiff_t length) {
#define TAKE(chain, vector)                                       \
  UNROLLED for (int part = 0; part < PARTS; part++, x += step) {  \
    sums[chain][part] = combine(sums[chain][part], vector, none); \
  }
  vec sums[4][PARTS], parts[PARTS][LANES];
  UNROLLED for (int i = 0; i < 4 * PARTS; i++) sums[i / PARTS][i % PARTS] = none;
  for (; length >= 4 * WIDE_LANES; length -= 4 * WIDE_LANES) {
    UNROLLED for (int i = 0; i < 4; i++)
        __builtin_prefetch(x + (i + STRIP_BYTES / 64) * PARTS * step);
    UNROLLED for (int i = 0; i < 4; i++) TAKE(i, load(x))
  }
  UNROLLED for (int i = 0; i < 3; i++) {
    if (length < WIDE_LANES) break;
    TAKE(i, load(x))
    length -= WIDE_LANES;
  }
  if (length) TAKE(3, load_last(none, x, lanes_in_part(length, part)))
  UNROLLED for (int p = 0; p < PARTS; p++) {
    parts[p][0] =
        combine(combine(sums[0][p], sums[1][p], none), combine(sums[2][p], sums[3][p], none), none);
  }
  return combine_parts(combine, parts, 0);
#undef TAKE
}

/* What `combine_lanes` makes of one vector, in every lane. */
INLINE vec combine_own_lanes(elementwise *combine, vec x) {
  UNROLLED for (int half = LANES / 2; half; half /= 2) {
    vec low, high;
    zip(x, x, &low, &high);
    x = combine(low, high, low);
  }
  return x;
}

INLINE void fold(elementwise *combine, vec none, lane to, lane from, ptrdiff_t lines,
                 ptrdiff_t length) {
  for (; lines > 0; lines -= LANES, to.start += LANES * to.line) {
    const ptrdiff_t count = least_of(lines, LANES);
    vec totals[LANES], total;
    if (count == LANES && length <= SHORT_LINE) {
      vec in_registers[LANES];
      combine_short_lines(combine, none, in_registers, LANES, from, length);
      total = combine_lanes(combine, in_registers);
      from.start += LANES * from.line;
    } else {
      UNROLLED for (int i = 0; i < LANES; i++) totals[i] = none;
      for (ptrdiff_t i = 0; i < count; i++, from.start += from.line) {
        if (length <= SHORT_LINE) {
          combine_short_lines(combine, none, totals + i, 1, from, length);
        } else {
          totals[i] = combine_long_line(combine, none, from.start, from.step, length);
        }
      }
      total = count == 1 ? combine_own_lanes(combine, totals[0]) : combine_lanes(combine, totals);
    }
    if (to.line == SIZE) {
      store_part(to.start, total, count);
    } else {
      for (ptrdiff_t i = 0; i < count; i++) {
        memcpy(to.start + i * to.line, (char *)&total + i * SIZE, SIZE);
      }
    }
  }
}

enum { REDUCE_VECTORS = 4, STRIP_LENGTH = REDUCE_VECTORS * LANES };
enum { CASCADE_BITS = 4, CASCADE_LEVELS = 5 };

/* Across an outer axis, for so many vectors of `used` lanes. Each level of the cascade takes 16
 * totals of the one below. */
INLINE void cascade_vectors(elementwise *combine, vec none, char *to, const char *from,
                            ptrdiff_t stride, int64_t depth, const int vectors, ptrdiff_t used) {
#define EACH_COLUMN(...) UNROLLED for (int v = 0; v < vectors; v++) __VA_ARGS__
  vec levels[CASCADE_LEVELS][REDUCE_VECTORS];
  UNROLLED for (int level = 0; level < CASCADE_LEVELS; level++)
      EACH_COLUMN(levels[level][v] = none);
  for (int64_t done = 0; done < depth;) {
    const int64_t end = least_of(done + (1 << CASCADE_BITS), depth);
    for (; done < end; done++, from += stride) {
      EACH_COLUMN(levels[0][v] =
                      combine(levels[0][v], load_some(from + v * VECTOR_BYTES, used), none));
    }
    if (depth <= 1 << CASCADE_BITS) {
      EACH_COLUMN(store_some(to + v * VECTOR_BYTES, levels[0][v], used));
      return;
    }
    UNROLLED for (int level = 1; level < CASCADE_LEVELS; level++) {
      if (done < depth && done % (1 << CASCADE_BITS * level)) break;
      EACH_COLUMN(levels[level][v] = combine(levels[level][v], levels[level - 1][v], none));
      EACH_COLUMN(levels[level - 1][v] = none);
    }
  }
  EACH_COLUMN(store_some(to + v * VECTOR_BYTES, levels[CASCADE_LEVELS - 1][v], used));
#undef EACH_COLUMN
}

INLINE void cascade(elementwise *combine, vec none, char *to, const char *from, ptrdiff_t stride,
                    int64_t depth, ptrdiff_t length) {
  if (length >= STRIP_LENGTH) {
    cascade_vectors(combine, none, to, from, stride, depth, REDUCE_VECTORS, LANES);
    return;
  }
  for (; length >= LANES; length -= LANES, to += VECTOR_BYTES, from += VECTOR_BYTES) {
    cascade_vectors(combine, none, to, from, stride, depth, 1, LANES);
  }
  if (length) cascade_vectors(combine, none, to, from, stride, depth, 1, length);
}

INLINE void reduce_strips(elementwise *combine, vec none, const reduce_job *job, int64_t first,
                          int64_t end) {
  const view *to = job->to, *from = job->from;
  const int32_t outer = to->rank - 1;
  const int64_t stride = from->strides[outer], depth = from->shape[outer],
                length = to->shape[outer];
  char *const target = address_of(to->at), *const source = address_of(from->at);
  pair_cursor at = pair_before(first / job->strips);
  for (int64_t start = first % job->strips * STRIP_LENGTH; first < end; start = 0) {
    advance_pair(&at, outer, to->shape, to->strides, from->strides);
    for (; start < length && first < end; start += STRIP_LENGTH, first++) {
      cascade(combine, none, target + at.to + start * SIZE, source + at.from + start * SIZE, stride,
              depth, length - start);
    }
  }
}

#define DEFINE_COMBINATION(code, function, none)                                            \
  static void fold_##function(const map_instruction *instruction, const lane *lanes,        \
                              ptrdiff_t lines, ptrdiff_t length) {                          \
    fold(function, none, lanes[instruction->target], lanes[instruction->a], lines, length); \
  }                                                                                         \
  static void reduce_##function(const reduce_job *job, int64_t first, int64_t end) {        \
    reduce_strips(function, none, job, first, end);                                         \
  }
COMBINATIONS(DEFINE_COMBINATION)

static bool reduce_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)scratch;
  const reduce_job *job = untyped;
#define REDUCE_CASE(code, function, none) \
  case code:                              \
    reduce_##function(job, first, end);   \
    break;
  switch (job->code) { COMBINATIONS(REDUCE_CASE) }
  return true;
}
