/* Convolutions. Vectors run along the grid, so no lane is wasted however few the channels are.
 *
 * A tile's inputs are copied to a patch, and the tile is then one flat line in which each term is
 * a fixed shift. The cells between its rows are computed too, and dropped. Where that costs more,
 * each row is a line, and an input that needs no padding is read in place. A cell adds its terms in
 * order, by channel and then by tap, and then its bias: so it has the same bits in any tile.
 */
#pragma once

#include "kernels/terms.h"
#include "tensors/patches.h"
#include "vectors.h"

enum { CONV_OUTPUTS = REGISTERS / 4, CONV_VECTORS = 3, CONV_NARROW_VECTORS = 6 };

/* Some outputs of a tile, and the terms of the channels that the patch holds. */
typedef struct {
  const char *patch, *weights;
  const ptrdiff_t *shifts;
  ptrdiff_t terms;
  const char *earlier; /* the sums of earlier channels, or NULL */
  char *target;
  ptrdiff_t earlier_pitch, target_pitch;
  const char *finish; /* the bias, factor and addend, once all channels are summed; or NULL */
  bool relu, rescales, fetches_target;
  /* Channels of the next tile's input, which are fetched while the multipliers are busy. */
  uintptr_t ahead;
  ptrdiff_t ahead_pitch, ahead_channels;
} conv_line;

INLINE void convolve(const conv_line *line, ptrdiff_t offset, const int outputs,
                     const int vectors) {
#define EACH_SUM(...)                                           \
  UNROLLED for (int o = 0; o < outputs; o++) {                  \
    UNROLLED for (int v = 0; v < vectors; v++) { __VA_ARGS__; } \
  }
#define WEIGHT(start, row) splat(load_real(start + (row * CONV_PANEL + o) * SIZE))
  vec sums[CONV_OUTPUTS][CONV_NARROW_VECTORS];
  if (line->earlier) {
    EACH_VECTOR(outputs, vectors, line->earlier + offset, line->earlier_pitch,
                sums[r][v] = load(at))
  } else {
    EACH_SUM(sums[o][v] = splat(0))
  }
  for (ptrdiff_t channel = 0; channel < line->ahead_channels; channel++) {
    UNROLLED for (int bytes = 0; bytes < vectors * VECTOR_BYTES; bytes += 64) {
      __builtin_prefetch((const char *)(line->ahead + channel * line->ahead_pitch + offset + bytes),
                         0, 2);
    }
  }
  if (line->fetches_target) {
    EACH_VECTOR(outputs, vectors, line->target + offset, line->target_pitch,
                if (v * VECTOR_BYTES % 64 == 0) __builtin_prefetch(at, 0, 2))
  }
  const char *const patch = line->patch + offset, *weights = line->weights;
  const ptrdiff_t *shift = line->shifts, *const end = shift + line->terms;
  do {
    vec x[CONV_NARROW_VECTORS];
    const char *cells = patch + *shift;
    __asm__("" : "+r"(cells)); /* or else GCC keeps an index for each vector */
    UNROLLED for (int v = 0; v < vectors; v++) x[v] = load(cells + v * VECTOR_BYTES);
    EACH_SUM(sums[o][v] = add_term(WEIGHT(weights, 0), x[v], sums[o][v]))
    weights += CONV_PANEL * SIZE;
  } while (++shift < end);
  const char *const finish = line->finish;
  if (finish) {
    EACH_SUM(sums[o][v] += WEIGHT(finish, 0))
    if (line->relu) EACH_SUM(sums[o][v] = at_least(sums[o][v], splat(0)))
    if (line->rescales)
      EACH_SUM(sums[o][v] = multiply_add(sums[o][v], WEIGHT(finish, 1), WEIGHT(finish, 2)))
  }
  EACH_VECTOR(outputs, vectors, line->target + offset, line->target_pitch, store(at, sums[r][v]))
#undef WEIGHT
#undef EACH_SUM
}

/* A line is whole vectors, or at least two: its last ones then overlap those before them. */
#define DEFINE_CONV_LINE(outputs)                                                                 \
  static void conv_line_##outputs(const conv_line *line, ptrdiff_t bytes) {                       \
    enum {                                                                                        \
      WIDE = (outputs + 1) * CONV_NARROW_VECTORS < REGISTERS ? CONV_NARROW_VECTORS : CONV_VECTORS \
    };                                                                                            \
    ptrdiff_t at = 0;                                                                             \
    for (; at + WIDE * VECTOR_BYTES <= bytes; at += WIDE * VECTOR_BYTES) {                        \
      /* Four vectors are quicker as two pairs. */                                                \
      if (WIDE == 3 && (size_t)(bytes - at - 1) / VECTOR_BYTES == 3) break;                       \
      convolve(line, at, outputs, WIDE);                                                          \
    }                                                                                             \
    for (; at + VECTOR_BYTES < bytes; at += 2 * VECTOR_BYTES) {                                   \
      convolve(line, least_of(at, bytes - 2 * VECTOR_BYTES), outputs, 2);                         \
    }                                                                                             \
    if (at < bytes) convolve(line, bytes - VECTOR_BYTES, outputs, 1);                             \
  }
/* clang-format off */
#if REGISTERS == 32
#define CONV_LINES(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#else
#define CONV_LINES(X) X(1) X(2) X(3) X(4)
#endif
/* clang-format on */
CONV_LINES(DEFINE_CONV_LINE)

#define CONV_LINE_ENTRY(outputs) conv_line_##outputs,
static void (*const conv_lines[])(const conv_line *, ptrdiff_t) = {CONV_LINES(CONV_LINE_ENTRY)};

/* Takes `count` outputs along one line of `length` cells. Their sums go to `y` or, if
 * that is NULL, wait in `own`. */
INLINE void convolve_line(const conv_job *job, conv_line *line, int64_t count, ptrdiff_t length,
                          char *own, char *y, char *slope) {
  line->earlier = line->earlier ? own : NULL;
  line->target = y ? y : own;
  line->fetches_target = y && job->fetches_result;
  line->target_pitch = y ? job->y->strides[1] : job->sums_bytes;
  /* Sums in scratch memory come in whole vectors, so that none is added to twice. */
  conv_lines[count - 1](line, y ? length * SIZE : parts_of(length, LANES) * VECTOR_BYTES);
  if (y && job->activation.code != CODE_COPY) {
    const lane result = {y, line->target_pitch, VECTOR_BYTES};
    job->activation.function(&job->activation, (lane[]){result, result, {slope, 0, 0}}, count,
                             length);
  }
}

INLINE void convolve_rows(const conv_job *job, const conv_tile *tile, conv_line line, int64_t count,
                          char *own, char *y, char *slope) {
  const conv_axis *axes = job->axes;
  const int64_t *strides = job->y->strides, length = tile->extents[3];
  const char *const patch = line.patch;
  for (int64_t b = 0; b < tile->extents[0]; b++) {
    for (int64_t k = 0; k < tile->extents[1]; k++) {
      for (int64_t j = 0; j < tile->extents[2]; j++) {
        char *const row = y ? y + b * strides[0] + k * strides[2] + j * strides[3] : NULL;
        line.patch = patch + (b * axes[0].pitch + k * axes[1].pitch + j * axes[2].pitch) * SIZE;
        convolve_line(job, &line, count, length, own, row, slope);
        own += parts_of(length, LANES) * VECTOR_BYTES;
        /* The row's last taps reach beyond what its vectors fetch. */
        for (ptrdiff_t channel = 0; channel < line.ahead_channels; channel++) {
          __builtin_prefetch(
              (const char *)(line.ahead + channel * line.ahead_pitch + length * SIZE), 0, 2);
        }
        line.ahead += job->x->strides[3] * axes[2].stride;
      }
    }
  }
}

INLINE const char *in_panels(const view *panels, int64_t group, int64_t output) {
  return address_of(panels->at) + group * panels->strides[0] +
         output / CONV_PANEL * panels->strides[1] + output % CONV_PANEL * SIZE;
}

enum { STACK_ROWS = 4, STACK_VECTORS = REGISTERS / 8 };

/* One output of a group with one channel, for up to STACK_ROWS rows. A vector of the input serves
 * each of them that it reaches, and they still add their terms in order. */
INLINE void convolve_stack(const conv_job *job, const conv_line *line, ptrdiff_t rows,
                           const int vectors, ptrdiff_t last_lanes) {
#define EACH_SUM(...)                                           \
  UNROLLED for (int r = 0; r < STACK_ROWS; r++) {               \
    UNROLLED for (int v = 0; v < vectors; v++) { __VA_ARGS__; } \
  }
#define WEIGHT(start, term) splat(load_real(start + (term) * CONV_PANEL * SIZE))
  const ptrdiff_t tall = job->axes[2].taps, wide = job->axes[3].taps, *shifts = line->shifts;
  vec sums[STACK_ROWS][STACK_VECTORS], x[STACK_VECTORS];
  EACH_SUM(sums[r][v] = splat(0))
  for (ptrdiff_t first = 0; first < line->terms; first += tall * wide) {
    for (ptrdiff_t j = 0; j < rows + tall - 1; j++) {
      const char *input = line->patch + j * job->axes[2].pitch * SIZE;
      for (ptrdiff_t term = first; term < first + wide; term++) {
        UNROLLED for (int v = 0; v < vectors; v++) x[v] =
            load_once(input + shifts[term] + v * VECTOR_BYTES);
        UNROLLED for (int r = 0; r < STACK_ROWS; r++) {
          if ((size_t)(j - r) >= (size_t)tall) continue;
          const vec weight = WEIGHT(line->weights, term + (j - r) * wide);
          UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
              multiply_add(weight, x[v], sums[r][v]);
        }
      }
    }
  }
  EACH_SUM(sums[r][v] += WEIGHT(line->finish, 0))
  if (line->relu) EACH_SUM(sums[r][v] = at_least(sums[r][v], splat(0)))
  if (line->rescales) {
    EACH_SUM(sums[r][v] =
                 multiply_add(sums[r][v], WEIGHT(line->finish, 1), WEIGHT(line->finish, 2)))
  }
  char *const target = line->target;
  const ptrdiff_t pitch = job->y->strides[3];
  EACH_SUM(if (r < rows) store_some(target + r * pitch + v * VECTOR_BYTES, sums[r][v],
                                    v + 1 < vectors ? LANES : last_lanes))
#undef WEIGHT
#undef EACH_SUM
}

static void convolve_stack_along(const conv_job *job, conv_line line, ptrdiff_t rows,
                                 ptrdiff_t length) {
  for (ptrdiff_t vectors; length > 0; length -= vectors * LANES) {
    const ptrdiff_t left = (size_t)(length + LANES - 1) / LANES;
    /* A last strip of one vector would wait on its sums. */
    vectors = left == STACK_VECTORS + 1 ? (left + 1) / 2 : least_of(left, STACK_VECTORS);
    const ptrdiff_t last_lanes = least_of(length - (vectors - 1) * LANES, LANES);
    UNROLLED for (int count = 1; count <= STACK_VECTORS; count++) {
      if (vectors == count) convolve_stack(job, &line, rows, count, last_lanes);
    }
    line.patch += vectors * VECTOR_BYTES, line.target += vectors * VECTOR_BYTES;
  }
}

static void convolve_stacks(const conv_job *job, const conv_tile *tile, conv_line line,
                            char *slope) {
  const conv_axis *axes = job->axes;
  const int64_t *strides = job->y->strides, rows = tile->extents[2], length = tile->extents[3];
  const char *const patch = line.patch;
  for (int64_t b = 0; b < tile->extents[0]; b++) {
    for (int64_t k = 0; k < tile->extents[1]; k++) {
      const lane result = {tile->y + b * strides[0] + k * strides[2], strides[3], VECTOR_BYTES};
      for (int64_t j = 0; j < rows; j += STACK_ROWS) {
        line.patch = patch + (b * axes[0].pitch + k * axes[1].pitch + j * axes[2].pitch) * SIZE;
        line.target = result.start + j * result.line;
        convolve_stack_along(job, line, least_of(rows - j, STACK_ROWS), length);
      }
      if (job->activation.code == CODE_COPY) continue;
      job->activation.function(&job->activation, (lane[]){result, result, {slope, 0, 0}}, rows,
                               length);
    }
  }
}

#if PAIRED
/* Each two channels of the patch become one of pairs, in its first half. */
INLINE void pair_patch(const conv_job *job, int64_t first, char *patch) {
  const ptrdiff_t pitch = job->phase_bytes * job->phases;
  pair_lines(patch, patch, pitch, least_of(job->patch_channels, job->channels - first) / 2,
             pitch / VECTOR_BYTES);
}

/* The same for the weights of a line, two taps at a time. A channel's last vector may run over. */
INLINE void pair_weights(const conv_job *job, conv_line *line, int64_t channels, char *pairs) {
  const ptrdiff_t pitch = job->taps * CONV_PANEL * SIZE;
  for (int64_t pair = 0; pair < channels / 2; pair++) {
    pair_lines(pairs + pair * pitch, line->weights + 2 * pair * pitch, pitch, 1,
               parts_of(pitch, VECTOR_BYTES));
  }
  line->weights = pairs;
}
#endif

/* Adds the patch's channels, from `channel` on, to the sums of the tile's run of outputs. */
INLINE void convolve_patch(const conv_job *job, const conv_tile *tile, int64_t channel,
                           conv_line line, char *sums) {
  const int64_t channels = least_of(job->patch_channels, job->channels - channel);
  const bool is_last = channel + channels == job->channels;
  const bool is_direct =
      is_last && (job->by_rows || (job->is_direct && tile->flat_length >= 2 * LANES));
  char slope[VECTOR_BYTES];
  store(slope, spread(address_of(job->slope->at)));
  const int64_t share = parts_of(channels, parts_of(tile->outputs, CONV_OUTPUTS));
  line.ahead_pitch = job->x->strides[1];
  line.ahead += line.ahead ? channel * line.ahead_pitch : 0;
  line.terms = channels * job->taps >> PAIRED;
  line.earlier = channel ? sums : NULL;
  for (int64_t done = 0; done < tile->outputs; done += CONV_OUTPUTS) {
    const int64_t output = tile->first_output + done,
                  count = least_of(tile->outputs - done, CONV_OUTPUTS);
    char *const own = sums + (job->patch_channels < job->channels ? done * job->sums_bytes : 0);
    char *const y = tile->y + done * job->y->strides[1];
    line.weights =
        in_panels(job->weights, tile->group, output) + channel * job->taps * CONV_PANEL * SIZE;
#if PAIRED
    pair_weights(job, &line, channels, sums - pairs_bytes(job));
#endif
    line.finish = is_last ? in_panels(job->finish, tile->group, output) : NULL;
    line.ahead_channels = line.ahead ? least_of(share, channels - done / CONV_OUTPUTS * share) : 0;
    if (!PAIRED && job->by_stacks) {
      convolve_stacks(job, tile, line, slope);
    } else if (job->by_rows) {
      convolve_rows(job, tile, line, count, own, is_direct ? y : NULL, slope);
    } else {
      convolve_line(job, &line, count, tile->flat_length, own, is_direct ? y : NULL, slope);
    }
    line.ahead += line.ahead ? share * line.ahead_pitch : 0;
    if (is_last && !is_direct) deliver_sums(job, tile, y, count, own, slope, VECTOR_BYTES);
  }
}

static void convolve_tiles(const conv_job *job, int64_t first, int64_t end, char *scratch) {
  ptrdiff_t *const shifts = (ptrdiff_t *)(scratch + job->patch_bytes);
  char *const sums = scratch + job->patch_bytes + shifts_bytes(job) + pairs_bytes(job);
  conv_line line = {.patch = scratch,
                    .shifts = shifts,
                    .earlier_pitch = job->sums_bytes,
                    .relu = job->relu,
                    .rescales = job->rescales};
  list_shifts(job, shifts);
  for (int64_t task = first; task < end; task++) {
    conv_tile tile;
    find_tile(job, task, &tile);
    line.ahead = job->fetches_ahead && task + 1 < end && (task + 1) % job->runs == 0
                     ? newest_input(job, task + 1)
                     : 0;
    if (job->reads_in_place) line.patch = tile.x;
    const bool has_patch = job->reads_in_place || (task > first && tile.first_output &&
                                                   job->patch_channels == job->channels);
    for (int64_t channel = 0; channel < job->channels; channel += job->patch_channels) {
      if (!has_patch) fill_patch(job, &tile, channel, scratch);
#if PAIRED
      if (!has_patch) pair_patch(job, channel, scratch);
#endif
      convolve_patch(job, &tile, channel, line, sums);
    }
  }
}

static bool conv_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const conv_job *job = untyped;
  const int64_t own = own_tasks(job);
  if (first < own) convolve_tiles(job, first, least_of(end, own), scratch);
  if (end > own) convolve_tiles(job->ends, most_of(first - own, 0), end - own, scratch);
  return true;
}
