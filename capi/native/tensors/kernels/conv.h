/* Convolutions. Vectors run along the grid, so no lane is wasted however few the channels are.
 *
 * A tile's inputs are copied to a patch, and the tile is then one flat line in which each term is
 * a fixed shift. The cells between its rows are computed too, and dropped. Where that costs more,
 * each row is a line, and an input that needs no padding is read in place. A cell adds its terms in
 * order, by channel and then by tap, and then its bias: so it has the same bits in any tile.
 */
#pragma once

#include "fill.h"

enum { LONG_TILE_VECTORS = 6 }; /* of a tile with few outputs */

/* Some outputs of a tile, and the terms of the channels that the patch holds. */
typedef struct {
  const char *patch, *weights;
  const ptrdiff_t *shifts;
  ptrdiff_t terms;
  ptrdiff_t next_weights; /* how far on those of the next outputs are, or 0 not to fetch them */
  const char *earlier;    /* the sums of earlier channels, or NULL */
  char *target;
  ptrdiff_t earlier_pitch, target_pitch;
  const char *finish; /* the bias, factor and addend, once all channels are summed; or NULL */
  bool relu, rescales, fetches_target;
  /* Channels of the next tile's input, which are fetched while the multipliers are busy. */
  uintptr_t ahead;
  ptrdiff_t ahead_pitch, ahead_channels;
} conv_line;

/* The vector that one output has in a row of weights. */
typedef vec weight_reader(const char *start, ptrdiff_t row, int output);

INLINE vec of_output(const char *start, ptrdiff_t row, int output) {
  return splat(load_real(start + (row * CONV_PANEL + output) * SIZE));
}

INLINE void finish_sums(tile_sums sums, const conv_line *line, weight_reader *read, const int rows,
                        const int vectors) {
  const char *const finish = line->finish;
  EACH_SUM(sums[r][v] += read(finish, 0, r))
  if (line->relu) EACH_SUM(sums[r][v] = at_least(sums[r][v], splat(0)))
  if (line->rescales) {
    EACH_SUM(sums[r][v] = multiply_add(sums[r][v], read(finish, 1, r), read(finish, 2, r)))
  }
}

INLINE void convolve(const conv_line *line, ptrdiff_t offset, const int rows, const int vectors) {
  tile_sums sums;
  if (line->earlier) {
    EACH_VECTOR(line->earlier + offset, line->earlier_pitch, sums[r][v] = load(at))
  } else {
    EACH_SUM(sums[r][v] = splat(0))
  }
  for (ptrdiff_t channel = 0; channel < line->ahead_channels; channel++) {
    UNROLLED for (int bytes = 0; bytes < vectors * VECTOR_BYTES; bytes += 64) {
      __builtin_prefetch((const char *)(line->ahead + channel * line->ahead_pitch + offset + bytes),
                         0, 2);
    }
  }
  if (line->fetches_target) {
    EACH_VECTOR(line->target + offset, line->target_pitch,
                if (v * VECTOR_BYTES % 64 == 0) __builtin_prefetch(at, 0, 2))
  }
  factors f = {.a = line->weights,
               .b = line->patch + offset,
               .terms = line->terms,
               .a_row = SIZE,
               .a_term = CONV_PANEL * SIZE,
               .b_panel = PANEL_BYTES,
               .shifts = line->shifts,
               .ahead = line->next_weights};
  if (rows == ALONG_ITEMS.rows && f.ahead) {
    f.fetches = true;
    sum_terms(sums, f, AT_SHIFTS, rows, vectors);
  } else {
    sum_terms(sums, f, AT_SHIFTS, rows, vectors);
  }
  if (line->finish) finish_sums(sums, line, of_output, rows, vectors);
  EACH_VECTOR(line->target + offset, line->target_pitch, store(at, sums[r][v]))
}

/* A line is whole vectors, or at least two: its last ones then overlap those before them. */
INLINE void convolve_along(const conv_line *line, ptrdiff_t bytes, const int outputs) {
  const int wide =
      (outputs + 1) * LONG_TILE_VECTORS < REGISTERS ? LONG_TILE_VECTORS : ALONG_ITEMS.vectors;
  ptrdiff_t at = 0;
  for (; at + wide * VECTOR_BYTES <= bytes; at += wide * VECTOR_BYTES) {
    /* Four vectors are quicker as two pairs. */
    if (wide == 3 && (size_t)(bytes - at - 1) / VECTOR_BYTES == 3) break;
    convolve(line, at, outputs, wide);
  }
  for (; at + VECTOR_BYTES < bytes; at += 2 * VECTOR_BYTES) {
    convolve(line, least_of(at, bytes - 2 * VECTOR_BYTES), outputs, 2);
  }
  if (at < bytes) convolve(line, bytes - VECTOR_BYTES, outputs, 1);
}

/* clang-format off */
#define CONV_LINES(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
/* clang-format on */
#define DEFINE_CONV_LINE(outputs)                                           \
  static void conv_line_##outputs(const conv_line *line, ptrdiff_t bytes) { \
    if (outputs <= ALONG_ITEMS.rows) convolve_along(line, bytes, outputs);  \
  }
CONV_LINES(DEFINE_CONV_LINE)

#define CONV_LINE_ENTRY(outputs) conv_line_##outputs,
static void (*const conv_lines[])(const conv_line *, ptrdiff_t) = {CONV_LINES(CONV_LINE_ENTRY)};

/* Applies any activation other than ReLU, in place. `slope` is a vector. */
INLINE void activate_lines(const conv_job *job, char *start, ptrdiff_t pitch, ptrdiff_t lines,
                           ptrdiff_t length, char *slope) {
  if (job->activation.code == CODE_COPY) return;
  const lane result = {start, pitch, VECTOR_BYTES};
  job->activation.function(&job->activation, (lane[]){result, result, {slope, 0, 0}}, lines,
                           length);
}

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
  if (y) activate_lines(job, y, line->target_pitch, count, length, slope);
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

/* Adds the patch's channels, from `channel` on, to the sums of the tile's run of outputs. */
INLINE void convolve_patch(const conv_job *job, const conv_tile *tile, int64_t channel,
                           conv_line line, char *sums, char *slope) {
  const int64_t channels = least_of(job->patch_channels, job->channels - channel);
  const bool is_last = channel + channels == job->channels;
  const bool is_direct =
      is_last && (job->by_rows || (job->is_direct && tile->flat_length >= 2 * LANES));
  const int64_t share = parts_of(channels, parts_of(tile->outputs, ALONG_ITEMS.rows));
  line.ahead_pitch = job->x->strides[1];
  line.ahead += line.ahead ? channel * line.ahead_pitch : 0;
  line.terms = channels * job->taps >> PAIRED;
  line.earlier = channel ? sums : NULL;
  for (int64_t done = 0; done < tile->outputs; done += ALONG_ITEMS.rows) {
    const int64_t output = tile->first_output + done,
                  count = least_of(tile->outputs - done, ALONG_ITEMS.rows);
    char *const own = sums + (job->patch_channels < job->channels ? done * job->sums_bytes : 0);
    char *const y = tile->y + done * job->y->strides[1];
    line.weights = in_panels(job->weights, tile->group, output) +
                   (channel >> PAIRED) * job->taps * CONV_PANEL * SIZE;
    line.finish = is_last ? in_panels(job->finish, tile->group, output) : NULL;
    line.ahead_channels =
        line.ahead ? least_of(share, channels - done / ALONG_ITEMS.rows * share) : 0;
    if (job->by_rows) {
      convolve_rows(job, tile, line, count, own, is_direct ? y : NULL, slope);
    } else {
      convolve_line(job, &line, count, tile->flat_length, own, is_direct ? y : NULL, slope);
    }
    line.ahead += line.ahead ? share * line.ahead_pitch : 0;
    if (is_last && !is_direct) deliver_sums(job, tile, y, count, own, slope, VECTOR_BYTES);
  }
}

/* What all lines of a job share. Its shifts follow the patch in scratch memory. */
INLINE conv_line start_lines(const conv_job *job, char *scratch, char *slope) {
  ptrdiff_t *const shifts = (ptrdiff_t *)(scratch + job->patch_bytes);
  list_shifts(job, shifts);
  store(slope, spread(address_of(job->slope->at)));
  return (conv_line){.patch = scratch,
                     .shifts = shifts,
                     .terms = job->taps,
                     .next_weights = job->fetches_weights ? job->weights->strides[1] : 0,
                     .earlier_pitch = job->sums_bytes,
                     .relu = job->relu,
                     .rescales = job->rescales};
}

static void convolve_tiles(const conv_job *job, int64_t first, int64_t end, char *scratch) {
  char *const sums = scratch + job->patch_bytes + shifts_bytes(job);
  char slope[VECTOR_BYTES];
  conv_line line = start_lines(job, scratch, slope);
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
      convolve_patch(job, &tile, channel, line, sums, slope);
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
