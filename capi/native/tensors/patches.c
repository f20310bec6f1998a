#include "patches.h"

#include <string.h>

#include "base/array.h"
#include "format.h"

enum {
  TILE_BYTES = 6 << 10, /* of one channel of a tile, if the rest then fits */
  LEAST_TILE_BYTES = 2 << 10,
  PATCH_BYTES = 128 << 10, /* these two together stay well within the second cache */
  SUMS_BYTES = 128 << 10,
  ABREAST_BYTES = 64 << 10, /* of a patch with a group in each lane */
  PART_BYTES = 400,         /* of one output's weights: see parts_of_terms */
  ENOUGH_TASKS = 16,
  COPY_COST = 8,      /* of an element, in multiply-adds */
  TRANSPOSE_COST = 5, /* of an element, where vectors are full */
  GATHER_COST = 32    /* the same, where it is seldom in the cache */
};

static const double ABSURD_BYTES = 0x1p40;

/* Of the time that rows take one by one. */
static const double STACKED_SHARE = 0.6;

/* The axes of a view that make the grid, the batch first. */
static int32_t view_axis(int32_t axis) { return axis ? axis + 1 : 0; }

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

static void cut_axis(conv_axis *axis, int64_t most) {
  axis->tiles = parts_of(axis->extent, most_of(most, 1));
  axis->tile = parts_of(axis->extent, axis->tiles);
  axis->tiles = parts_of(axis->extent, axis->tile);
}

/* Taps `phases` apart read the same phase. Where the reach would dwarf the tile, or the tile is
 * the narrow end of the rows, each has its own. */
static void set_phases(conv_axis *axis, bool is_gapless) {
  axis->phases = least_of(axis->stride / common_divisor(axis->stride, axis->dilation), axis->taps);
  axis->shift = axis->phases * axis->dilation / axis->stride;
  axis->reach = (axis->taps - 1) / axis->phases * axis->shift;
  if (axis->reach > axis->tile || axis->first || is_gapless) {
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

/* A tile of narrow vectors does so little for each term that it would wait for the second cache. So
 * it takes the terms in parts, whose weights stay in the first. */
static int64_t parts_of_terms(const conv_job *job, int32_t lanes) {
  const int64_t size = dtype_size(job->y->dtype);
  if (lanes * size >= PANEL_BYTES) return 1;
  return least_of(parts_of(job->channels * job->taps * size, PART_BYTES), job->channels);
}

static bool is_depthwise(const conv_job *job) { return job->outputs == 1 && job->channels == 1; }

static double in_whole_vectors(int64_t cells, int32_t lanes) {
  return parts_of(cells, lanes) * lanes;
}

/* With one output, as in a depthwise layer, each multiply-add would need a load of its own. */
static bool suits_stacks(const conv_job *job) {
  const conv_axis *down = &job->axes[CONV_AXES - 2];
  return is_depthwise(job) && down->taps > 1 && down->stride == 1 && down->dilation == 1 &&
         down->phases == 1 && down->tile > 1;
}

/* Rows waste the rest of their last vector, and a flat line the cells between its rows. But rows go
 * straight to y and may need no patch. Costs are in multiply-adds for each cell of the tile. */
static void choose_lines(conv_job *job, int32_t lanes, double span, int64_t flat_length) {
  const conv_axis *row = &job->axes[CONV_AXES - 1];
  double cells = 1;
  for (int32_t i = 0; i < CONV_AXES; i++) cells *= job->axes[i].tile;
  const double terms = (double)job->channels * job->taps / (1 + job->rounds);
  const int64_t width = row->tile + row->reach;
  const double copy =
      COPY_COST * job->channels * span / width * in_whole_vectors(width, lanes) / cells;
  const double row_waste = in_whole_vectors(row->tile, lanes) / row->tile;
  const bool is_direct = lies_as_patch(job),
             needs_patch = !can_read_in_place(job) || parts_of_terms(job, lanes) > 1;
  const double delivery = is_direct ? 0 : COPY_COST * row_waste;
  const double flat =
      job->outputs * (terms * in_whole_vectors(flat_length, lanes) / cells + delivery) + copy;
  const double rows = job->outputs * terms * row_waste + copy * needs_patch;
  /* Few outputs need many vectors to keep the multipliers busy. */
  const int64_t shortest = row->extent - (row->tiles - 1) * row->tile;
  const double stacks =
      STACKED_SHARE * terms * in_whole_vectors(most_of(row->tile, 3 * lanes), lanes) / row->tile +
      copy * needs_patch;
  job->by_stacks = suits_stacks(job) && stacks < flat;
  job->by_rows = job->by_stacks || (shortest >= (job->outputs < 4 ? 6 : 2) * lanes && rows < flat);
  job->cell_cost = job->by_stacks ? stacks : job->by_rows ? rows : flat;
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

static size_t plan_tiles(conv_job *job, int32_t lanes) {
  const int64_t size = dtype_size(job->y->dtype), panels = parts_of(job->outputs, CONV_PANEL);
  const int64_t fitting = most_of(PATCH_BYTES / job->channels * 2 / 3, SUMS_BYTES / job->outputs);
  const bool may_stack = is_depthwise(job) && job->axes[CONV_AXES - 2].taps > 1;
  const int64_t most_bytes = may_stack ? 3 * TILE_BYTES : TILE_BYTES;
  const int64_t cells =
      (most_of(least_of(most_bytes, fitting), LEAST_TILE_BYTES) << job->rounds) / size;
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
    cut_axis(axis, most);
    set_phases(axis, i >= CONV_AXES - job->gapless_axes);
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
  job->fetches_weights = (double)job->weights->strides[1] * panels > 2 * PATCH_BYTES;
  choose_lines(job, lanes, span * phases, flat_length);
  job->phase_bytes = staggered(((int64_t)span + lanes) * size);
  if (job->by_rows) {
    const int64_t rows = job->axes[0].tile * job->axes[1].tile * job->axes[2].tile;
    flat_length = rows * parts_of(job->axes[3].tile, lanes) * lanes;
  }
  job->sums_bytes = staggered(flat_length * size + CONV_MARGIN);
  /* In bfloat16 two channels take the room of one. */
  const int64_t layers = job->channels >> job->rounds, layer_bytes = job->phase_bytes * job->phases;
  const int64_t fewest = parts_of(layers, most_of(PATCH_BYTES / layer_bytes, 1));
  const int64_t patches = job->reads_in_place ? 1 : most_of(fewest, parts_of_terms(job, lanes));
  job->patch_channels = parts_of(layers, patches) << job->rounds;
  job->patch_bytes = layer_bytes * parts_of(layers, patches) + CONV_MARGIN;
  if (job->reads_in_place) take_input_as_patch(job);
  /* The sums of a whole run wait while the patch takes further channels. */
  const int64_t runs = patches > 1 ? parts_of(job->outputs * job->sums_bytes, 2 * SUMS_BYTES)
                                   : ENOUGH_TASKS / (job->tiles * job->groups) + 1;
  job->run_outputs = parts_of(panels, runs) * CONV_PANEL;
  job->runs = parts_of(job->outputs, job->run_outputs);
  return job->patch_bytes + shifts_bytes(job) +
         (patches > 1 ? job->run_outputs : CONV_PANEL) * job->sums_bytes;
}

/* On a small grid the gaps between rows may cost more than a copy for each tap does. */
static size_t plan_part(conv_job *job, int32_t lanes) {
  const conv_job given = *job;
  size_t bytes = plan_tiles(job, lanes);
  for (int32_t count = 1; bytes && count < CONV_AXES; count++) {
    conv_job other = given;
    other.gapless_axes = count;
    const size_t other_bytes = plan_tiles(&other, lanes);
    if (other_bytes && other.cell_cost < job->cell_cost) *job = other, bytes = other_bytes;
  }
  return bytes;
}

/* Each cell of the patch is a vector of groups, so strides and padding cost nothing. */
static size_t plan_abreast(conv_job *job, int32_t lanes) {
  const int64_t size = dtype_size(job->y->dtype), most = ABREAST_BYTES / size / lanes;
  double span = 1, cells = 1;
  job->tiles = 1;
  for (int32_t i = CONV_AXES - 1; i >= 0; i--) {
    conv_axis *axis = &job->axes[i];
    axis->phases = 1;
    axis->shift = axis->dilation;
    axis->reach = (axis->taps - 1) * axis->dilation;
    /* A tile much thinner than its reach would copy its halo too often. */
    cut_axis(axis, most_of(most / (int64_t)span, 2 * axis->reach) / axis->stride);
    axis->pitch = span * lanes;
    span *= (axis->tile - 1) * axis->stride + 1 + axis->reach;
    cells *= axis->tile;
    job->tiles *= axis->tiles;
    if (span * lanes * size > 4 * PATCH_BYTES) return 0;
  }
  const conv_axis *row = &job->axes[CONV_AXES - 1];
  const int64_t width = row->tile * row->stride;
  const double copies = span / cells * in_whole_vectors(width, lanes) / width + 1;
  job->cell_cost =
      (job->taps + TRANSPOSE_COST * copies) * in_whole_vectors(job->groups, lanes) / job->groups;
  job->is_abreast = true;
  job->groups = parts_of(job->groups, lanes);
  job->channels = job->outputs = job->run_outputs = lanes;
  job->patch_channels = job->phases = job->runs = 1;
  job->phase_bytes = size;
  job->patch_bytes = span * lanes * size;
  return job->patch_bytes + shifts_bytes(job) + (job->taps + 3 + (size_t)cells) * lanes * size;
}

/* Rows that end in a part of a vector waste the rest of it. If that costs more than gathering their
 * ends does, those are a job of their own. */
size_t plan_patches(conv_job *job, conv_job *ends, int32_t lanes) {
  conv_job front = *ends = *job;
  const int64_t width = job->axes[CONV_AXES - 1].extent, left = width % lanes;
  const size_t bytes = plan_part(job, lanes);
  if (bytes && is_depthwise(job)) {
    const size_t abreast_bytes = plan_abreast(&front, lanes);
    if (!abreast_bytes || front.cell_cost >= job->cell_cost) return bytes;
    *job = front;
    return abreast_bytes;
  }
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
  for (int64_t term = count; term < (job->patch_channels >> job->rounds) * job->taps; term++) {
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

void find_box(const conv_job *job, const conv_tile *tile, int64_t channel, int64_t phase,
              patch_box *box) {
  const view *x = job->x;
  ptrdiff_t offset = (tile->group * job->channels + channel) * x->strides[1];
  for (int32_t i = CONV_AXES - 1; i >= 0; i--) {
    const conv_axis *axis = &job->axes[i];
    const int32_t own = view_axis(i);
    const int64_t step = job->is_abreast ? 1 : axis->stride;
    const int64_t count =
        (tile->extents[i] - 1) * (job->is_abreast ? axis->stride : 1) + 1 + axis->reach;
    const int64_t start =
        tile->starts[i] * axis->stride + phase % axis->phases * axis->dilation - axis->padding;
    const int64_t first = start < 0 ? least_of(count, parts_of(-start, step)) : 0;
    const int64_t end = least_of(count, parts_of(most_of(x->shape[own] - start, 0), step));
    box->sides[i] = (patch_side){count, first, most_of(end - first, 0), x->strides[own] * step};
    offset += (start + first * step) * x->strides[own];
    phase /= axis->phases;
  }
  box->first_inside = address_of(x->at) + offset;
}

static void copy_view(const conv_job *job, const view *to, const view *from) {
  move_job move;
  const int64_t tasks = move_prepare(&move, to, from, job->copy);
  if (tasks) move_run(&move, 0, tasks, NULL);
}

void move_to_patch(const conv_job *job, const patch_box *box, int64_t channels, char *phase) {
  char *const source = (char *)box->first_inside;
  view to = {{&phase, 0}, job->x->dtype, CONV_AXES + 1, {0, channels}, {0}}, from = to;
  from.at.base = &source;
  to.strides[1] = job->phase_bytes * job->phases;
  from.strides[1] = job->x->strides[1];
  bool is_padded = false;
  for (int32_t i = 0; i < CONV_AXES; i++) {
    const patch_side *side = &box->sides[i];
    const int32_t own = view_axis(i);
    is_padded |= side->inside < side->count;
    to.shape[own] = side->inside;
    to.strides[own] = job->axes[i].pitch * dtype_size(to.dtype);
    to.at.offset += side->first * to.strides[own];
    from.strides[own] = side->step;
  }
  if (is_padded && !job->is_abreast) {
    for (int64_t i = 0; i < channels; i++) memset(phase + i * to.strides[1], 0, job->phase_bytes);
  }
  copy_view(job, &to, &from);
}

void deliver_lanes(const conv_job *job, const conv_tile *tile, int64_t groups, char *sums) {
  view to = *job->y, from = {{&sums, 0}, to.dtype, to.rank, {0}, {0, dtype_size(to.dtype)}};
  to.at = (place){&tile->y, 0};
  to.shape[1] = groups;
  ptrdiff_t stride = job->outputs * dtype_size(to.dtype);
  for (int32_t i = CONV_AXES - 1; i >= 0; stride *= tile->extents[i--]) {
    to.shape[view_axis(i)] = tile->extents[i];
    from.strides[view_axis(i)] = stride;
  }
  copy_view(job, &to, &from);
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
