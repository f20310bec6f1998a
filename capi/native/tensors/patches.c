#include "patches.h"

#include <string.h>

#include "base/array.h"

enum {
  TILE_BYTES = 6 << 10, /* of one channel of a tile, if the rest then fits */
  LEAST_TILE_BYTES = 2 << 10,
  PATCH_BYTES = 128 << 10, /* these two together stay well within the second cache */
  SUMS_BYTES = 128 << 10,
  ENOUGH_TASKS = 16,
  COPY_COST = 8,   /* of an element, in multiply-adds */
  GATHER_COST = 32 /* the same, where it is seldom in the cache */
};

static const double ABSURD_BYTES = 0x1p40;

/* Of the time that rows take one by one. */
static const double STACKED_SHARE = 0.6;

/* The axes of a view that make the grid, the batch first. */
static int32_t view_axis(int32_t axis) { return axis ? axis + 1 : 0; }

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

/* Taps `phases` apart read the same phase. Where the reach would dwarf the tile, or the tile is
 * the narrow end of the rows, each has its own. */
static void set_tile(conv_axis *axis, int64_t most) {
  axis->tiles = parts_of(axis->extent, most_of(most, 1));
  axis->tile = parts_of(axis->extent, axis->tiles);
  axis->tiles = parts_of(axis->extent, axis->tile);
  axis->phases = least_of(axis->stride / common_divisor(axis->stride, axis->dilation), axis->taps);
  axis->shift = axis->phases * axis->dilation / axis->stride;
  axis->reach = (axis->taps - 1) / axis->phases * axis->shift;
  if (axis->reach > axis->tile || axis->first) {
    axis->phases = axis->taps;
    axis->reach = 0;
  }
}

/* An odd number of cache lines, so that channels fall in different sets. */
static int64_t staggered(int64_t bytes) { return (parts_of(bytes, 64) | 1) * 64; }

/* Whether every tile's cells lie in y as they do in the patch. */
static bool lies_as_patch(const conv_job *job) {
  const int64_t size = dtype_size(job->y->dtype);
  bool is_whole = true, has_gaps = false;
  for (int32_t i = CONV_AXES - 1; i >= 0; i--) {
    const conv_axis *axis = &job->axes[i];
    if (axis->tile > 1 && (!is_whole || (has_gaps && !job->owns_gaps) ||
                           job->y->strides[view_axis(i)] != axis->pitch * size)) {
      return false;
    }
    is_whole &= axis->tiles == 1;
    has_gaps |= axis->reach > 0;
  }
  return true;
}

/* Whether each tap of each cell finds its input in x, a fixed shift away. */
static bool can_read_in_place(const conv_job *job) {
  for (int32_t i = 0; i < CONV_AXES; i++) {
    const conv_axis *axis = &job->axes[i];
    if (axis->stride > 1 || axis->padding ||
        axis->first + axis->extent + (axis->taps - 1) * axis->dilation >
            job->x->shape[view_axis(i)]) {
      return false;
    }
  }
  return !job->rounds && job->x->strides[CONV_AXES] == (int64_t)dtype_size(job->x->dtype);
}

/* With one output, as in a depthwise layer, each multiply-add would need a load of its own. */
static bool suits_stacks(const conv_job *job) {
  const conv_axis *down = &job->axes[CONV_AXES - 2];
  return job->outputs == 1 && job->channels == 1 && down->taps > 1 && down->stride == 1 &&
         down->dilation == 1 && down->phases == 1 && down->tile > 1;
}

/* Rows waste the rest of their last vector, and a flat line the cells between its rows. But rows go
 * straight to y and may need no patch. Costs are in multiply-adds for each cell of the tile. */
static void choose_lines(conv_job *job, int32_t lanes, double span, int64_t flat_length) {
  const conv_axis *row = &job->axes[CONV_AXES - 1];
  double cells = 1;
  for (int32_t i = 0; i < CONV_AXES; i++) cells *= job->axes[i].tile;
  const double terms = (double)job->channels * job->taps;
  const double copy = COPY_COST * job->channels * span / cells;
  const bool is_direct = lies_as_patch(job), needs_patch = !can_read_in_place(job);
  const double flat = job->outputs * (terms * flat_length / cells + COPY_COST * !is_direct) + copy;
  const double rows =
      job->outputs * terms * parts_of(row->tile, lanes) * lanes / row->tile + copy * needs_patch;
  /* Few outputs need many vectors to keep the multipliers busy. */
  const int64_t shortest = row->extent - (row->tiles - 1) * row->tile;
  job->by_stacks = suits_stacks(job) && rows * STACKED_SHARE < flat;
  job->by_rows = job->by_stacks || (shortest >= (job->outputs < 4 ? 6 : 2) * lanes && rows < flat);
  job->cell_cost = job->by_stacks ? rows * STACKED_SHARE : job->by_rows ? rows : flat;
  job->is_direct = job->by_rows || is_direct;
  job->reads_in_place = job->by_rows && !needs_patch;
}

static void take_input_as_patch(conv_job *job) {
  for (int32_t i = 0; i < CONV_AXES; i++) {
    job->axes[i].pitch = job->x->strides[view_axis(i)] / (int64_t)dtype_size(job->x->dtype);
    job->axes[i].phases = 1;
    job->axes[i].shift = job->axes[i].dilation;
  }
  job->phase_bytes = job->x->strides[1];
  job->patch_bytes = 0;
}

static size_t plan_part(conv_job *job, int32_t lanes) {
  const int64_t size = dtype_size(job->y->dtype), panels = parts_of(job->outputs, CONV_PANEL);
  const int64_t fitting = most_of(PATCH_BYTES / job->channels * 2 / 3, SUMS_BYTES / job->outputs);
  const int64_t cells = most_of(least_of(TILE_BYTES, fitting), LEAST_TILE_BYTES) / size;
  double span = 1, phases = 1;
  int64_t flat_length = 1;
  job->tiles = 1;
  for (int32_t i = CONV_AXES - 1; i >= 0; i--) {
    conv_axis *axis = &job->axes[i];
    int64_t most = job->tiles > 1 && i < CONV_AXES - 2 ? 1 : cells / (int64_t)span;
    /* Whole rows can go straight to y, but a tile of few rows copies its halo too often. */
    if (i == CONV_AXES - 1 && job->axes[i - 1].extent > 1 && axis->extent > cells / 2 &&
        !can_read_in_place(job))
      most = cells / 4;
    set_tile(axis, most);
    axis->pitch = span;
    flat_length += (axis->tile - 1) * axis->pitch;
    span *= axis->tile + axis->reach;
    phases *= axis->phases;
    job->tiles *= axis->tiles;
    if ((span + 128) * phases * size > ABSURD_BYTES) return 0;
  }
  job->phases = phases;
  job->fetches_ahead = job->x->strides[CONV_AXES] == size &&
                       (double)job->x->strides[1] * job->x->shape[1] > 2 * PATCH_BYTES;
  job->fetches_result = (double)job->y->strides[1] * job->y->shape[1] > 4 * PATCH_BYTES;
  choose_lines(job, lanes, span * phases, flat_length);
  job->phase_bytes = staggered((int64_t)span * size);
  if (job->by_rows) {
    const int64_t rows = job->axes[0].tile * job->axes[1].tile * job->axes[2].tile;
    flat_length = rows * parts_of(job->axes[3].tile, lanes) * lanes;
  }
  job->sums_bytes = staggered(flat_length * size + CONV_MARGIN);
  const int64_t patches =
      job->reads_in_place
          ? 1
          : parts_of(job->channels, most_of(PATCH_BYTES / (job->phase_bytes * job->phases), 1));
  job->patch_channels = parts_of(job->channels, patches);
  if (job->rounds) job->patch_channels += job->patch_channels % 2;
  job->patch_bytes = job->phase_bytes * job->phases * job->patch_channels + CONV_MARGIN;
  if (job->reads_in_place) take_input_as_patch(job);
  /* The sums of a whole run wait while the patch takes further channels. */
  const int64_t runs = patches > 1 ? parts_of(job->outputs * job->sums_bytes, 2 * SUMS_BYTES)
                                   : ENOUGH_TASKS / (job->tiles * job->groups) + 1;
  job->run_outputs = parts_of(panels, runs) * CONV_PANEL;
  job->runs = parts_of(job->outputs, job->run_outputs);
  return job->patch_bytes + shifts_bytes(job) + pairs_bytes(job) +
         (patches > 1 ? job->run_outputs : CONV_PANEL) * job->sums_bytes;
}

/* Rows that end in a part of a vector waste the rest of it. If that costs more than gathering their
 * ends does, those are a job of their own. */
size_t plan_patches(conv_job *job, conv_job *ends, int32_t lanes) {
  conv_job front = *ends = *job;
  const int64_t width = job->axes[CONV_AXES - 1].extent, left = width % lanes;
  const size_t bytes = plan_part(job, lanes);
  if (!bytes || !left || width < 2 * lanes) return bytes;
  front.owns_gaps = ends->owns_gaps = false;
  front.axes[CONV_AXES - 1].extent = ends->axes[CONV_AXES - 1].first = width - left;
  ends->axes[CONV_AXES - 1].extent = left;
  const size_t front_bytes = plan_part(&front, lanes), ends_bytes = plan_part(ends, lanes);
  const double gathering = (double)GATHER_COST * lanes * (job->channels + job->outputs);
  const double cost = front.cell_cost * (width - left) + ends->cell_cost * left + gathering;
  if (!front_bytes || !ends_bytes || cost >= job->cell_cost * width) return bytes;
  *job = front;
  job->ends = ends;
  ends->fetches_ahead = false;
  return most_of(front_bytes, ends_bytes);
}

void list_shifts(const conv_job *job, ptrdiff_t *shifts) {
  const int64_t size = dtype_size(job->y->dtype);
  int64_t count = 1, phase_bytes = job->phase_bytes;
  shifts[0] = 0;
  for (const conv_axis *axis = &job->axes[CONV_AXES - 1]; axis > job->axes; axis--) {
    for (int64_t tap = 1; tap < axis->taps; tap++) {
      ptrdiff_t shift =
          tap % axis->phases * phase_bytes + tap / axis->phases * axis->shift * axis->pitch * size;
      for (int64_t i = 0; i < count; i++) shifts[tap * count + i] = shifts[i] + shift;
    }
    count *= axis->taps;
    phase_bytes *= axis->phases;
  }
  for (int64_t term = count; term < job->patch_channels * job->taps; term++) {
    shifts[term] = shifts[term - count] + phase_bytes;
  }
}

void find_tile(const conv_job *job, int64_t task, conv_tile *tile) {
  int64_t index = task / job->runs;
  tile->first_output = task % job->runs * job->run_outputs;
  tile->outputs = least_of(job->run_outputs, job->outputs - tile->first_output);
  tile->group = index % job->groups;
  tile->y = address_of(job->y->at) +
            (tile->group * job->outputs + tile->first_output) * job->y->strides[1];
  tile->x = address_of(job->x->at) + tile->group * job->channels * job->x->strides[1];
  tile->flat_length = 1;
  index /= job->groups;
  for (int32_t i = CONV_AXES - 1; i >= 0; i--) {
    const conv_axis *axis = &job->axes[i];
    const int64_t start = index % axis->tiles * axis->tile;
    tile->starts[i] = axis->first + start;
    tile->extents[i] = least_of(axis->tile, axis->extent - start);
    tile->flat_length += (tile->extents[i] - 1) * axis->pitch;
    tile->y += tile->starts[i] * job->y->strides[view_axis(i)];
    if (job->reads_in_place) tile->x += tile->starts[i] * job->x->strides[view_axis(i)];
    index /= axis->tiles;
  }
}

uintptr_t newest_input(const conv_job *job, int64_t task) {
  conv_tile tile;
  find_tile(job, task, &tile);
  uintptr_t start =
      (uintptr_t)address_of(job->x->at) + tile.group * job->channels * job->x->strides[1];
  bool is_outermost = true;
  for (int32_t i = 0; i < CONV_AXES; i++) {
    const conv_axis *axis = &job->axes[i];
    int64_t index = tile.starts[i] * axis->stride - axis->padding;
    if (i > 0 && axis->tiles > 1 && is_outermost) index += (axis->taps - 1) * axis->dilation;
    is_outermost &= i == 0 || axis->tiles == 1;
    start += (uintptr_t)most_of(index, 0) * job->x->strides[view_axis(i)];
  }
  return start;
}

/* The part of one phase of the patch that lies within the input. False if that is not all of it. */
static bool clip_phase(const conv_job *job, const conv_tile *tile, int64_t phase, view *to,
                       view *from) {
  const int64_t size = dtype_size(job->x->dtype);
  bool is_whole = true;
  to->at.offset = phase * job->phase_bytes;
  for (int32_t i = CONV_AXES - 1; i >= 0; i--) {
    const conv_axis *axis = &job->axes[i];
    const int32_t own = view_axis(i);
    int64_t count = tile->extents[i] + axis->reach;
    int64_t start =
        tile->starts[i] * axis->stride + phase % axis->phases * axis->dilation - axis->padding;
    int64_t first = start < 0 ? parts_of(-start, axis->stride) : 0;
    int64_t end = least_of(count, parts_of(most_of(job->x->shape[own] - start, 0), axis->stride));
    is_whole &= first == 0 && end == count;
    to->shape[own] = most_of(end - first, 0);
    to->strides[own] = axis->pitch * size;
    to->at.offset += first * to->strides[own];
    from->strides[own] = job->x->strides[own] * axis->stride;
    from->at.offset += (start + first * axis->stride) * job->x->strides[own];
    phase /= axis->phases;
  }
  return is_whole;
}

void fill_patch(const conv_job *job, const conv_tile *tile, int64_t first, char *patch) {
  view to, from;
  to.at.base = &patch;
  from.at.base = job->x->at.base;
  to.dtype = from.dtype = job->x->dtype;
  to.rank = CONV_AXES + 1;
  to.shape[1] = least_of(job->patch_channels, job->channels - first);
  to.strides[1] = job->phase_bytes * job->phases;
  from.strides[1] = job->x->strides[1];
  for (int64_t phase = 0; phase < job->phases; phase++) {
    from.at.offset = job->x->at.offset + (tile->group * job->channels + first) * from.strides[1];
    if (!clip_phase(job, tile, phase, &to, &from)) {
      for (int64_t channel = 0; channel < to.shape[1]; channel++) {
        memset(patch + channel * to.strides[1] + phase * job->phase_bytes, 0, job->phase_bytes);
      }
    }
    move_job move;
    const int64_t tasks = move_prepare(&move, &to, &from, job->copy);
    if (tasks) move_run(&move, 0, tasks, NULL);
  }
}

void deliver_sums(const conv_job *job, const conv_tile *tile, char *start, int64_t count,
                  char *sums, char *slope, ptrdiff_t vector_bytes) {
  const view *y = job->y;
  const int64_t size = dtype_size(y->dtype);
  /* The outputs and the tile's outer axes. The longest of them gives the lines. */
  int64_t shape[CONV_AXES], to[CONV_AXES], from[CONV_AXES], planes = count;
  const int32_t last = CONV_AXES - 1;
  int32_t longest = last;
  shape[last] = count, to[last] = y->strides[1], from[last] = job->sums_bytes;
  for (int32_t i = 0; i < last; i++) {
    planes *= shape[i] = tile->extents[i];
    to[i] = y->strides[view_axis(i)];
    from[i] = job->axes[i].pitch * size;
    if (shape[i] * 2 > shape[longest]) longest = i;
  }
  const int64_t lines = shape[longest];
  shape[longest] = 1;
  for (int64_t i = 0; i < planes / lines; i++) {
    const lane lanes[] = {
        {start + offset_within(i, CONV_AXES, shape, to), to[longest], vector_bytes},
        {sums + offset_within(i, CONV_AXES, shape, from), from[longest], vector_bytes},
        {slope, 0, 0}};
    job->activation.function(&job->activation, lanes, lines, tile->extents[last]);
  }
}
