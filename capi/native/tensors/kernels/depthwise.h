/* Convolutions with one channel and one output in each group, where a register tile of outputs
 * would have a single row. They sum in the order of conv.h. */
#pragma once

#include "conv.h"

/* ---- Stacks: vectors run along the rows of one group. ---- */

enum { STACK_ROWS = 4, STACK_VECTORS = REGISTERS / 8 };

INLINE vec of_only_output(const char *start, ptrdiff_t row, int output) {
  (void)output;
  return of_output(start, row, 0);
}

/* A vector of the input serves each of the rows that it reaches. */
INLINE void convolve_stack(const conv_job *job, const conv_line *line, ptrdiff_t used_rows,
                           ptrdiff_t last_lanes, const int vectors) {
  const int rows = STACK_ROWS;
  const ptrdiff_t tall = job->axes[2].taps, wide = job->axes[3].taps, *shifts = line->shifts;
  tile_sums sums;
  vec x[STACK_VECTORS];
  EACH_SUM(sums[r][v] = splat(0))
  if (job->fetches_result) {
    const ptrdiff_t pitch = job->y->strides[3];
    EACH_VECTOR(line->target + 2 * rows * pitch, pitch, __builtin_prefetch(at, 0, 2))
  }
  for (ptrdiff_t first = 0; first < line->terms; first += tall * wide) {
    for (ptrdiff_t j = 0; j < used_rows + tall - 1; j++) {
      const char *input = line->patch + j * job->axes[2].pitch * SIZE;
      for (ptrdiff_t term = first; term < first + wide; term++) {
        UNROLLED for (int v = 0; v < vectors; v++) x[v] =
            load_once(input + shifts[term] + v * VECTOR_BYTES);
        UNROLLED for (int r = 0; r < rows; r++) {
          if ((size_t)(j - r) >= (size_t)tall) continue;
          const vec weight = of_output(line->weights, term + (j - r) * wide, 0);
          UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
              multiply_add(weight, x[v], sums[r][v]);
        }
      }
    }
  }
  finish_sums(sums, line, of_only_output, rows, vectors);
  EACH_VECTOR(line->target, job->y->strides[3],
              if (r < used_rows) store_some(at, sums[r][v], v + 1 < vectors ? LANES : last_lanes))
}

APART void convolve_stacks(const conv_job *job, conv_line line, ptrdiff_t rows, ptrdiff_t length) {
  for (ptrdiff_t vectors; length > 0; length -= vectors * LANES) {
    const ptrdiff_t left = (size_t)(length + LANES - 1) / LANES;
    /* A last strip of one vector would wait on its sums. */
    vectors = left == STACK_VECTORS + 1 ? (left + 1) / 2 : least_of(left, STACK_VECTORS);
    const ptrdiff_t last_lanes = least_of(length - (vectors - 1) * LANES, LANES);
    WITH_CONSTANT(vectors, STACK_VECTORS, convolve_stack, job, &line, rows, last_lanes)
    line.patch += vectors * VECTOR_BYTES, line.target += vectors * VECTOR_BYTES;
  }
}

static bool stacks_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const conv_job *job = untyped;
  const conv_axis *axes = job->axes;
  const int64_t *strides = job->y->strides;
  char slope[VECTOR_BYTES];
  conv_line line = start_lines(job, scratch, slope);
  for (int64_t task = first; task < end; task++) {
    conv_tile tile;
    find_tile(job, task, &tile);
    if (!job->reads_in_place) fill_patch(job, &tile, 0, scratch);
    const char *const patch = job->reads_in_place ? tile.x : scratch;
    const int64_t rows = tile.extents[2], length = tile.extents[3];
    line.weights = in_panels(job->weights, tile.group, 0);
    line.finish = in_panels(job->finish, tile.group, 0);
    for (int64_t b = 0; b < tile.extents[0]; b++) {
      for (int64_t k = 0; k < tile.extents[1]; k++) {
        char *const y = tile.y + b * strides[0] + k * strides[2];
        for (int64_t j = 0; j < rows; j += STACK_ROWS) {
          line.patch = patch + (b * axes[0].pitch + k * axes[1].pitch + j * axes[2].pitch) * SIZE;
          line.target = y + j * strides[3];
          convolve_stacks(job, line, least_of(rows - j, STACK_ROWS), length);
        }
        activate_lines(job, y, strides[3], rows, length, slope);
      }
    }
  }
  return true;
}

/* ---- Abreast: each lane has a group, so that no lane is wasted however short the rows are. ----
 */

INLINE vec of_lanes(const char *start, ptrdiff_t row, int output) {
  (void)output;
  return load(start + row * VECTOR_BYTES);
}

/* Where cells and `wide` taps are adjacent, each input passes from cell to cell. */
INLINE void slide_along_taps(tile_sums sums, const char *inputs, const char *weights,
                             ptrdiff_t wide, const int cells) {
  vec window[MOST_ROWS];
  UNROLLED for (int i = 1; i < cells; i++, inputs += VECTOR_BYTES) window[i] = load_once(inputs);
  do {
    const vec weight = load_once(weights);
    UNROLLED for (int i = 1; i < cells; i++) window[i - 1] = window[i];
    window[cells - 1] = load_once(inputs);
    UNROLLED for (int i = 0; i < cells; i++) sums[i][0] =
        multiply_add(weight, window[i], sums[i][0]);
    inputs += VECTOR_BYTES, weights += VECTOR_BYTES;
  } while (--wide);
}

/* So many cells of a row. */
INLINE void convolve_cells(const conv_axis *row, const conv_line *line, const char *patch,
                           char *target, const int rows) {
  const int vectors = 1;
  const ptrdiff_t step = row->stride * VECTOR_BYTES;
  tile_sums sums;
  EACH_SUM(sums[r][v] = splat(0))
  /* With 16 registers, a window would leave too few for the sums. */
  if (REGISTERS == 32 && row->stride == 1 && row->dilation == 1) {
    for (ptrdiff_t term = 0; term < line->terms; term += row->taps) {
      slide_along_taps(sums, patch + line->shifts[term], line->weights + term * VECTOR_BYTES,
                       row->taps, rows);
    }
  } else {
    for (ptrdiff_t term = 0; term < line->terms; term++) {
      const vec weight = load_once(line->weights + term * VECTOR_BYTES);
      const char *inputs = patch + line->shifts[term];
      __asm__("" : "+r"(inputs)); /* or else GCC keeps an index for each cell */
      EACH_SUM(sums[r][v] = multiply_add(weight, load(inputs + r * step), sums[r][v]))
    }
  }
  finish_sums(sums, line, of_lanes, rows, vectors);
  EACH_SUM(store(target + r * VECTOR_BYTES, sums[r][v]))
}

/* Fetches what one row of cells adds to the input of each group, into the second cache. */
INLINE void fetch_inputs(const conv_job *job, uintptr_t start, ptrdiff_t cells) {
  const int64_t *strides = job->x->strides, bytes = cells * job->axes[3].stride * SIZE;
  for (int64_t row = 0; row < least_of(job->axes[2].stride, job->axes[2].taps); row++) {
    for (int group = 0; group < LANES; group++) {
      const uintptr_t line = start + group * strides[1] + row * strides[3];
      for (ptrdiff_t at = 0; at < bytes; at += 64) __builtin_prefetch((char *)(line + at), 0, 2);
    }
  }
}

/* Returns the end of the sums. It fetches the next tile's input meanwhile. */
INLINE char *convolve_abreast(const conv_job *job, const conv_tile *tile, const conv_line *line,
                              char *sums) {
  ptrdiff_t steps[CONV_AXES], in_x[CONV_AXES];
  for (int i = 0; i < CONV_AXES; i++) {
    steps[i] = job->axes[i].pitch * job->axes[i].stride * SIZE;
    in_x[i] = job->x->strides[i ? i + 1 : 0] * job->axes[i].stride;
  }
  const int64_t length = tile->extents[3], most = parts_of(length, parts_of(length, 8));
  for (int64_t b = 0; b < tile->extents[0]; b++) {
    for (int64_t k = 0; k < tile->extents[1]; k++) {
      for (int64_t j = 0; j < tile->extents[2]; j++, sums += length * VECTOR_BYTES) {
        if (line->ahead)
          fetch_inputs(job, line->ahead + b * in_x[0] + k * in_x[1] + j * in_x[2], length);
        const char *row = line->patch + b * steps[0] + k * steps[1] + j * steps[2];
        for (int64_t i = 0; i < length; i += most) {
          WITH_CONSTANT(least_of(length - i, most), 8, convolve_cells, &job->axes[3], line,
                        row + i * steps[3], sums + i * VECTOR_BYTES)
        }
      }
    }
  }
  return sums;
}

/* Makes a vector of each of the `rows` rows that so many groups have in their panels. */
INLINE void gather_lanes(const conv_job *job, char *to, const view *panels, int64_t first,
                         int64_t groups) {
  job->copy(&(plane){to, in_panels(panels, first, 0), panels->shape[2], VECTOR_BYTES,
                     CONV_PANEL * SIZE, groups, SIZE, panels->strides[0], 0, 0});
}

static bool abreast_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const conv_job *job = untyped;
  char slope[VECTOR_BYTES];
  conv_line line = start_lines(job, scratch, slope);
  char *const weights = scratch + job->patch_bytes + shifts_bytes(job);
  char *const finish = weights + job->taps * VECTOR_BYTES, *const sums = finish + 3 * VECTOR_BYTES;
  line.weights = weights, line.finish = finish;
  for (int64_t task = first; task < end; task++) {
    conv_tile tile;
    patch_box box;
    find_tile(job, task, &tile);
    find_box(job, &tile, 0, 0, &box);
    const int64_t group = tile.group * LANES,
                  groups = least_of(job->weights->shape[0] - group, LANES);
    gather_lanes(job, weights, job->weights, group, groups);
    gather_lanes(job, finish, job->finish, group, groups);
    /* The groups of one tile follow each other, and have the same padding. */
    if (task == first || tile.group == 0) memset(scratch, 0, job->patch_bytes);
    move_to_patch(job, &box, groups, scratch);
    line.ahead = task + 1 < end ? newest_input(job, task + 1) : 0;
    activate_lines(job, sums, 0, 1, (convolve_abreast(job, &tile, &line, sums) - sums) / SIZE,
                   slope);
    deliver_lanes(job, &tile, groups, sums);
  }
  return true;
}
