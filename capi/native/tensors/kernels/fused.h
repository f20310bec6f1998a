/* Fused maps: a short program runs over one tile after another, each of which fits the first cache.
 * Also the sums and extremes along an axis. */
#pragma once

#include "kernels/map.h"
#include "planes.h"

#if REAL_BITS == 64
typedef int64_t integers __attribute__((vector_size(VECTOR_BYTES)));

#define INTEGER(name, result)                                   \
  INLINE vec integer_##name(vec first, vec second, vec third) { \
    bits a = (bits)first, b = (bits)second, c = (bits)third;    \
    (void)b, (void)c;                                           \
    return (vec)(result);                                       \
  }
#define SIGNED(x) ((integers)(x))

/* With a divisor of 0 or -1 the instruction would trap. */
INLINE bits divide(bits a, bits b, int wants_remainder) {
  for (int i = 0; i < LANES; i++) {
    int64_t x = a[i], y = b[i];
    if (y == 0 || y == -1) {
      a[i] = wants_remainder || !y ? 0 : -a[i];
    } else {
      a[i] = wants_remainder ? x % y : x / y - (x % y != 0 && (x < 0) != (y < 0));
    }
  }
  return a;
}

/* SplitMix64's finaliser. */
INLINE bits stirred(bits word) {
  word += 0x9E3779B97F4A7C15;
  word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9;
  word = (word ^ (word >> 27)) * 0x94D049BB133111EB;
  return word ^ (word >> 31);
}

/* clang-format off */
INTEGER(add, a + b)
INTEGER(sub, a - b)
INTEGER(mul, a * b)
INTEGER(maximum, choose(SIGNED(a) > SIGNED(b), first, second))
INTEGER(minimum, choose(SIGNED(a) < SIGNED(b), first, second))
INTEGER(less, (SIGNED(a) < SIGNED(b)) & 1)
INTEGER(less_equal, (SIGNED(a) <= SIGNED(b)) & 1)
INTEGER(equal, (a == b) & 1)
INTEGER(not_equal, (a != b) & 1)
INTEGER(where, choose(a != 0, second, third))
INTEGER(neg, -a)
INTEGER(abs, choose(SIGNED(a) < 0, (vec)-a, first))
INTEGER(fmod, divide(a, b, 1))
INTEGER(floor_divide, divide(a, b, 0))
INTEGER(bit_and, a & b)
INTEGER(bit_or, a | b)
INTEGER(bit_xor, a ^ b)
INTEGER(mix, stirred(stirred(a) ^ b))
/* clang-format on */
#define IF_WIDE(...) __VA_ARGS__
#else
#define IF_WIDE(...)
#endif

/* clang-format off */
MAP(copy, a)
MAP(sigmoid_of_sum, map_sigmoid(a + b, b, c))
MAP(tanh_of_sum, map_tanh(a + b, b, c))
MAP(exp_of_difference, map_exp(a - b, b, c))
MAP(twice_less, a - b - c)
/* clang-format on */

#define DEFINE_FUNCTION(function)                                                                  \
  static void run_##function(const map_instruction *instruction, const lane *lanes,                \
                             ptrdiff_t lines, ptrdiff_t length) {                                  \
    lane to = lanes[instruction->target], a = lanes[instruction->a];                               \
    lane b = lanes[instruction->b], c = lanes[instruction->c];                                     \
    const ptrdiff_t whole = (size_t)length / LANES * VECTOR_BYTES, rest = (size_t)length % LANES;  \
    for (; lines > 0; lines--) {                                                                   \
      const char *x = a.start, *y = b.start, *z = c.start;                                         \
      for (ptrdiff_t i = 0; i < whole; i += VECTOR_BYTES, x += a.step, y += b.step, z += c.step) { \
        store(to.start + i, function(load(x), load(y), load(z)));                                  \
      }                                                                                            \
      if (rest) {                                                                                  \
        vec last = function(load_part(x, rest), load_part(y, rest), load_part(z, rest));           \
        store_part(to.start + whole, last, rest);                                                  \
      }                                                                                            \
      to.start += to.line, a.start += a.line, b.start += b.line, c.start += c.line;                \
    }                                                                                              \
  }
#define DEFINE_REAL_FUNCTION(name) DEFINE_FUNCTION(map_##name)
#define DEFINE_INTEGER_FUNCTION(name) DEFINE_FUNCTION(integer_##name)
DEFINE_REAL_FUNCTION(copy)
VECTOR_MAPS(DEFINE_REAL_FUNCTION)
PAIRED_MAPS(DEFINE_REAL_FUNCTION)
IF_WIDE(INTEGER_MAPS(DEFINE_INTEGER_FUNCTION))

INLINE char *element_of(lane of, ptrdiff_t line, ptrdiff_t i) {
  return of.start + line * of.line + (of.step ? i * SIZE : 0);
}

static void run_in_library(const map_instruction *instruction, const lane *lanes, ptrdiff_t lines,
                           ptrdiff_t length) {
  for (ptrdiff_t line = 0; line < lines; line++) {
    for (ptrdiff_t i = 0; i < length; i++) {
      real a = load_real(element_of(lanes[instruction->a], line, i));
      real b = load_real(element_of(lanes[instruction->b], line, i));
      store_real(element_of(lanes[instruction->target], line, i),
                 call_library(instruction->code, a, b));
    }
  }
}

/* ---- Combining ---- */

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

typedef vec combiner(vec a, vec b, vec unused);

INLINE vec combine_line(combiner *combine, vec none, const char *x, ptrdiff_t step,
                        ptrdiff_t length) {
  vec sums[4] = {none, none, none, none};
  for (; length >= 4 * LANES; length -= 4 * LANES) {
    UNROLLED for (int i = 0; i < 4; i++, x += step) sums[i] = combine(sums[i], load(x), none);
  }
  UNROLLED for (int i = 0; i < 3; i++) {
    if (length >= LANES) sums[i] = combine(sums[i], load(x), none), x += step, length -= LANES;
  }
  if (length) {
    vec last = choose(lane_numbers() < (real_bits)length, load_part(x, length), none);
    sums[3] = combine(sums[3], last, none);
  }
  return combine(combine(sums[0], sums[1], none), combine(sums[2], sums[3], none), none);
}

/* The lanes of several lines are combined at once, each line in the same halving order. */
INLINE void fold(combiner *combine, vec none, lane to, lane from, ptrdiff_t lines,
                 ptrdiff_t length) {
  for (ptrdiff_t first = 0; first < lines; first += LANES) {
    const ptrdiff_t count = least_of(lines - first, LANES);
    vec totals[LANES];
    for (ptrdiff_t i = 0; i < LANES; i++) {
      totals[i] = i < count ? combine_line(combine, none, from.start + (first + i) * from.line,
                                           from.step, length)
                            : none;
    }
    UNROLLED for (int half = LANES / 2; half; half /= 2) {
      UNROLLED for (int i = 0; i < half; i++) {
        vec low, high;
        zip(totals[i], totals[i + half], &low, &high);
        totals[i] = combine(low, high, none);
      }
    }
    if (to.line == SIZE) {
      store_part(to.start + first * SIZE, totals[0], count);
    } else {
      for (ptrdiff_t i = 0; i < count; i++) {
        memcpy(to.start + (first + i) * to.line, (char *)totals + i * SIZE, SIZE);
      }
    }
  }
}

enum { REDUCE_VECTORS = 4, CASCADE_BITS = 4, CASCADE_LEVELS = 5 };

/* Across an outer axis. Each level of the cascade takes 16 totals of the one below. */
INLINE void cascade(combiner *combine, vec none, char *to, const char *from, ptrdiff_t stride,
                    int64_t depth, ptrdiff_t length) {
  vec levels[CASCADE_LEVELS][REDUCE_VECTORS];
  ptrdiff_t counts[REDUCE_VECTORS];
  UNROLLED for (int v = 0; v < REDUCE_VECTORS; v++) {
    counts[v] = most_of(least_of(length - v * LANES, LANES), 0);
    UNROLLED for (int level = 0; level < CASCADE_LEVELS; level++) levels[level][v] = none;
  }
  for (int64_t k = 1; k <= depth; k++, from += stride) {
    UNROLLED for (int v = 0; v < REDUCE_VECTORS; v++) {
      levels[0][v] = combine(levels[0][v], load_part(from + v * VECTOR_BYTES, counts[v]), none);
    }
    UNROLLED for (int level = 1; level < CASCADE_LEVELS; level++) {
      if (k < depth && k % (1 << CASCADE_BITS * level)) break;
      UNROLLED for (int v = 0; v < REDUCE_VECTORS; v++) {
        levels[level][v] = combine(levels[level][v], levels[level - 1][v], none);
        levels[level - 1][v] = none;
      }
    }
  }
  UNROLLED for (int v = 0; v < REDUCE_VECTORS; v++) {
    store_part(to + v * VECTOR_BYTES, levels[CASCADE_LEVELS - 1][v], counts[v]);
  }
}

#define DEFINE_COMBINATION(code, function, none)                                              \
  static void fold_##function(const map_instruction *instruction, const lane *lanes,          \
                              ptrdiff_t lines, ptrdiff_t length) {                            \
    fold(function, none, lanes[instruction->target], lanes[instruction->a], lines, length);   \
  }                                                                                           \
  static void cascade_##function(char *to, const char *from, ptrdiff_t stride, int64_t depth, \
                                 ptrdiff_t length) {                                          \
    cascade(function, none, to, from, stride, depth, length);                                 \
  }
COMBINATIONS(DEFINE_COMBINATION)

static bool reduce_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)scratch;
  const reduce_job *job = untyped;
  const view *to = job->to, *from = job->from;
  const int32_t outer = to->rank - 1;
  for (int64_t task = first; task < end; task++) {
    int64_t start = task % job->strips * REDUCE_VECTORS * LANES, index = task / job->strips;
    char *target = address_of(to->at) + offset_within(index, outer, to->shape, to->strides);
    char *source = address_of(from->at) + offset_within(index, outer, to->shape, from->strides);
#define CASCADE_CASE(code, function, none)                                                 \
  case code:                                                                               \
    cascade_##function(target + start * SIZE, source + start * SIZE, from->strides[outer], \
                       from->shape[outer], to->shape[outer] - start);                      \
    break;
    switch (job->code) { COMBINATIONS(CASCADE_CASE) }
  }
  return true;
}

static map_function *function_for(int64_t code) {
#define REAL_CASE(name) \
  case MAP_##name:      \
    return run_map_##name;
#define INTEGER_CASE(name)  \
  case CODE_INTEGER_##name: \
    return run_integer_##name;
#define FOLD_CASE(code, function, none) \
  case CODE_FOLD + code:                \
    return fold_##function;
  switch (code) {
    VECTOR_MAPS(REAL_CASE)
    PAIRED_MAPS(REAL_CASE)
    IF_WIDE(INTEGER_MAPS(INTEGER_CASE))
    COMBINATIONS(FOLD_CASE)
    case CODE_COPY:
      return run_map_copy;
    default:
      return code >= 0 && code < MAP_OPS ? run_in_library : NULL;
  }
}

/* ---- A program over its tiles ---- */

typedef struct {
  int64_t outer, line, start;
  ptrdiff_t lines, length;
} map_tile;

INLINE char *tile_start(const map_job *job, const map_slot *slot, const map_tile *tile) {
  char *start = address_of(slot->at) + tile->line * slot->line;
  if (tile->outer) start += offset_within(tile->outer, job->rank, job->shape, slot->strides);
  int64_t along = slot->mode == SLOT_FOLDED ? tile->start / (STRIP_BYTES / SIZE) : tile->start;
  return start + along * slot->step;
}

INLINE lane open_slot(const map_job *job, int32_t number, const map_tile *tile, lane own) {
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
  if (number < job->outputs) return own;
  slot->move(&(plane){own.start, start, lines, own.line, slot->line, tile->length, SIZE, slot->step,
                      job->dtype, slot->dtype});
  return (lane){own.start, slot->line ? own.line : 0, VECTOR_BYTES};
}

static bool map_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const map_job *job = untyped;
  const ptrdiff_t pitch = (size_t)(job->tile_length + LANES - 1) / LANES * VECTOR_BYTES;
  const ptrdiff_t slot_bytes = job->tile_lines * pitch + SLOT_GAP;
  lane lanes[MAX_SLOTS];
  for (int32_t i = job->operands; i < job->slots; i++) {
    lanes[i] = (lane){scratch + i * slot_bytes, pitch, VECTOR_BYTES};
  }
  map_tile tile = {0};
  if (first) {
    tile.start = first % job->length_tiles * job->tile_length;
    tile.line = first / job->length_tiles % job->line_tiles * job->tile_lines;
    tile.outer = first / job->length_tiles / job->line_tiles;
  }
  for (; first < end; first++) {
    tile.lines = least_of(job->tile_lines, job->lines - tile.line);
    tile.length = least_of(job->tile_length, job->length - tile.start);
    for (int32_t i = 0; i < job->operands; i++) {
      lanes[i] = open_slot(job, i, &tile, (lane){scratch + i * slot_bytes, pitch, VECTOR_BYTES});
    }
    for (int32_t i = 0; i < job->instruction_count; i++) {
      job->instructions[i].function(&job->instructions[i], lanes, tile.lines, tile.length);
    }
    for (int32_t i = 0; i < job->outputs; i++) {
      const map_slot *slot = &job->operand[i];
      if (slot->mode != SLOT_MOVED) continue;
      slot->move(&(plane){tile_start(job, slot, &tile), lanes[i].start, tile.lines, slot->line,
                          pitch, tile.length, slot->step, SIZE, slot->dtype, job->dtype});
    }
    if ((tile.start += job->tile_length) < job->length) continue;
    tile.start = 0;
    if ((tile.line += job->tile_lines) < job->lines) continue;
    tile.line = 0;
    tile.outer++;
  }
  return true;
}
