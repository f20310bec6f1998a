/* Copies the inputs of a convolution's tile to its patch, with zeros for the padding. */
#pragma once

#include "kernels/tile.h"
#include "tensors/patches.h"
#include "vectors.h"

/* Up to LANES cells that lie `stride` elements apart. The other lanes are zero. */
INLINE vec load_cells(const char *from, ptrdiff_t stride, ptrdiff_t count) {
  if (stride == 1) return load_some(from, count);
  if (stride == 2) {
    const ptrdiff_t span = most_of(2 * count - 1, 0), low = least_of(span, LANES);
    return evens(load_some(from, low), load_part(from + VECTOR_BYTES, span - low));
  }
  vec cells = {0};
  for (ptrdiff_t i = 0; i < count; i++) cells[i] = load_real(from + i * stride * SIZE);
  return cells;
}

/* Pairs are those of a channel with the next one. */
INLINE vec patch_cells(const char *from, ptrdiff_t next, ptrdiff_t stride, ptrdiff_t count) {
#if PAIRED
  return paired(load_cells(from, stride, count), load_cells(from + next, stride, count));
#else
  (void)next;
  return load_cells(from, stride, count);
#endif
}

INLINE void clear_cells(char *to, ptrdiff_t count) {
  for (; count > 0; count -= LANES, to += VECTOR_BYTES) {
    __asm__("" : "+r"(to)); /* or else GCC calls memset */
    store(to, splat(0));
  }
}

/* Rows are written in order and in whole vectors, each over the end of the one before. */
INLINE void fill_rows(char *to, ptrdiff_t pitch, const char *from, ptrdiff_t next,
                      const patch_side *rows, const patch_side *cells, ptrdiff_t stride) {
  const ptrdiff_t before = cells->first, inside = cells->inside, step = rows->step;
  const ptrdiff_t whole = inside / LANES * LANES, after = cells->count - before - whole - LANES;
  clear_cells(to, rows->first * pitch / SIZE);
  to += rows->first * pitch;
  for (ptrdiff_t left = rows->inside; left > 0; left--, to += pitch, from += step) {
    clear_cells(to, before);
    char *const start = to + before * SIZE;
    for (ptrdiff_t i = 0; i < whole; i += LANES) {
      store(start + i * SIZE, patch_cells(from + i * stride * SIZE, next, stride, LANES));
    }
    if (after <= -LANES) continue;
    store(start + whole * SIZE,
          patch_cells(from + whole * stride * SIZE, next, stride, inside - whole));
    clear_cells(start + (whole + LANES) * SIZE, after);
  }
  clear_cells(to, (rows->count - rows->first - rows->inside) * pitch / SIZE);
}

INLINE void fill_phase(const conv_job *job, const patch_box *box, int64_t channels, char *patch,
                       ptrdiff_t stride) {
  const conv_axis *axes = job->axes;
  const patch_side *sides = box->sides;
  /* On a grid of one row, the items of the batch serve as the rows. */
  const bool has_one_row =
      sides[1].count * sides[2].count == 1 && sides[1].inside && sides[2].inside;
  const int down = has_one_row ? 0 : 2;
  const ptrdiff_t next = job->x->strides[1], pitch = axes[down].pitch * SIZE;
  for (int64_t b = 0; b < (has_one_row ? 1 : sides[0].count); b++) {
    for (int64_t k = 0; k < sides[1].count; k++) {
      const int64_t level = k - sides[1].first;
      patch_side rows = sides[down];
      if (level < 0 || level >= sides[1].inside) rows.inside = 0;
      const char *from = box->first_inside + b * sides[0].step + level * sides[1].step;
      char *to = patch + (b * axes[0].pitch + k * axes[1].pitch) * SIZE;
      for (int64_t channel = 0; channel < channels; channel += 1 + PAIRED) {
        fill_rows(to, pitch, from + channel * next, next, &rows, &sides[3], stride);
        to += job->phase_bytes * job->phases;
      }
    }
  }
}

/* With as many of the group's channels, from `first` on, as it holds. */
APART void fill_patch(const conv_job *job, const conv_tile *tile, int64_t first, char *patch) {
  const int64_t channels = least_of(job->patch_channels, job->channels - first);
  const ptrdiff_t stride = job->axes[3].stride;
  for (int64_t phase = 0; phase < job->phases; phase++, patch += job->phase_bytes) {
    patch_box box;
    find_box(job, tile, first, phase, &box);
    if (!PAIRED && job->x->strides[CONV_AXES] != SIZE) {
      move_to_patch(job, &box, channels, patch);
    } else if (stride == 1) {
      fill_phase(job, &box, channels, patch, 1);
    } else {
      fill_phase(job, &box, channels, patch, stride);
    }
  }
}
