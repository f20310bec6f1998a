/* Convolutions. Vectors run along the grid, so no lane is wasted however few the channels are.
 *
 * A tile's inputs are copied to a patch, and the tile is then one flat line in which each term is
 * a fixed shift. The cells between its rows are computed too, and dropped. A cell adds its terms in
 * order, by channel and then by tap, and then its bias: so it has the same bits in any tile.
 */
#pragma once

#include "planes.h"
#include "tensors/patches.h"

enum { CONV_OUTPUTS = REGISTERS / 4, CONV_VECTORS = 3, CONV_NARROW_VECTORS = 6 };

typedef struct {
  const char *patch, *weights;
  const ptrdiff_t *shifts;
  ptrdiff_t terms;
  char *sums;
  ptrdiff_t sums_pitch;
} conv_line;

INLINE void convolve(const conv_line *line, ptrdiff_t at, const int outputs, const int vectors) {
  vec sums[CONV_OUTPUTS][CONV_NARROW_VECTORS];
  UNROLLED for (int o = 0; o < outputs; o++) {
    UNROLLED for (int v = 0; v < vectors; v++) sums[o][v] = splat(0);
  }
  const char *const patch = line->patch + at, *weights = line->weights;
  const ptrdiff_t *shift = line->shifts, *const end = shift + line->terms;
  do {
    vec x[CONV_NARROW_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) x[v] = load(patch + *shift + v * VECTOR_BYTES);
    weights += CONV_PANEL * SIZE;
    UNROLLED for (int o = 0; o < outputs; o++) {
      vec weight = splat(load_real(weights + o * SIZE));
      UNROLLED for (int v = 0; v < vectors; v++) sums[o][v] =
          multiply_add(weight, x[v], sums[o][v]);
    }
  } while (++shift < end);
  char *target = line->sums + at;
  const ptrdiff_t pitch = line->sums_pitch;
  weights = line->weights;
  UNROLLED for (int o = 0; o < outputs; o++, target += pitch) {
    vec bias = splat(load_real(weights + o * SIZE));
    UNROLLED for (int v = 0; v < vectors; v++) store(target + v * VECTOR_BYTES, sums[o][v] + bias);
  }
}

#define DEFINE_CONV_LINE(outputs)                                                                 \
  static void conv_line_##outputs(const conv_line *line, ptrdiff_t bytes) {                       \
    enum {                                                                                        \
      WIDE = (outputs + 1) * CONV_NARROW_VECTORS < REGISTERS ? CONV_NARROW_VECTORS : CONV_VECTORS \
    };                                                                                            \
    ptrdiff_t at = 0;                                                                             \
    for (; at + (WIDE - 1) * VECTOR_BYTES < bytes; at += WIDE * VECTOR_BYTES) {                   \
      convolve(line, at, outputs, WIDE);                                                          \
    }                                                                                             \
    for (; at + VECTOR_BYTES < bytes; at += 2 * VECTOR_BYTES) convolve(line, at, outputs, 2);     \
    if (at < bytes) convolve(line, at, outputs, 1);                                               \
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

static bool conv_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const conv_job *job = untyped;
  const int64_t panels = parts_of(job->outputs, CONV_PANEL);
  char *const sums = scratch + job->patch_bytes;
  ptrdiff_t *const shifts = (ptrdiff_t *)(sums + CONV_PANEL * job->sums_bytes);
  conv_line line = {scratch, NULL, shifts, job->terms, sums, job->sums_bytes};
  char slope[VECTOR_BYTES];
  store(slope, spread(address_of(job->slope->at)));
  list_shifts(job, shifts);
  conv_tile tile;
  for (int64_t task = first; task < end; task++) {
    const int64_t run = task % job->panel_runs;
    if (task == first || run == 0) {
      find_tile(job, task / job->panel_runs, &tile);
      fill_patch(job, &tile, scratch);
    }
    const int64_t stop = least_of(panels * (run + 1) / job->panel_runs * CONV_PANEL, job->outputs);
    for (int64_t output = panels * run / job->panel_runs * CONV_PANEL; output < stop;
         output += CONV_OUTPUTS) {
      const int64_t count = least_of(stop - output, CONV_OUTPUTS);
      line.weights = address_of(job->weights->at) + tile.group * job->weights->strides[0] +
                     output / CONV_PANEL * job->weights->strides[1] + output % CONV_PANEL * SIZE;
      conv_lines[count - 1](&line, tile.flat_length * SIZE);
      deliver_sums(job, &tile, output, count, sums, slope, VECTOR_BYTES);
    }
  }
  return true;
}
