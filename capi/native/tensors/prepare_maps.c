/* Chooses the tiles of maps and reductions. */
#include <stdlib.h>

#include "chains.h"
#include "preparers.h"

enum {
  TILE_STRIPS = 14,   /* in all of a tile's slots, if those are few */
  ALIGNED_STRIPS = 4, /* in a line that repays one more tile, which aligns the others */
  STREAMED_STRIPS = 8 /* in a line of a tile that keeps nothing in the cache */
};

static bool read_instructions(step_draft *draft, map_job *job, int64_t elements, bool *folded,
                              bool *folds) {
  job->instructions = take(draft->memory, job->instruction_count, sizeof *job->instructions);
  if (!job->instructions) return false;
  uint64_t mapped = 0;
  for (int32_t i = 0; i < job->instruction_count; i++) {
    const int64_t *words = draft->parameters + 2 + 5 * i, code = words[0], target = words[1];
    for (int k = 1; k < 5; k++) {
      if (words[k] < 0 || words[k] >= job->slots) return false;
    }
    map_function *function = maps_of(draft)->function_for(code, elements);
    bool is_output = target < job->outputs;
    if (!function || (!is_output && (code >= CODE_FOLD || target < job->operands))) return false;
    job->instructions[i] =
        (map_instruction){function, target, words[2], words[3], words[4], code, {0}};
    if (code >= CODE_FOLD) {
      *folds = folded[target] = true;
    } else {
      mapped |= UINT64_C(1) << target;
    }
    if (is_output && code != CODE_COPY && code < CODE_FOLD)
      draft->plain_operands |= UINT64_C(1) << target;
    for (int k = 2; k < 5; k++) mapped |= UINT64_C(1) << words[k];
  }
  for (int32_t i = 0; i < job->outputs; i++) {
    if (folded[i] && (mapped >> i & 1)) return false;
  }
  return true;
}

/* Which axes a map's tiles span. -1 stands for an axis of extent 1. */
typedef struct {
  int32_t inner, lines;
  bool transposes;
} map_axes;

/* A tile with fewer of both takes longer to start than to run. */
enum { FEW_LINES = 32, FEW_ELEMENTS = 512 };

static map_axes choose_axes(const step_draft *draft, const view *shaped, bool folds) {
  int32_t inner = shaped->rank - 1;
  while (!folds && inner > 0 && shaped->shape[inner] == 1) inner--;
  map_axes axes = {inner, inner - 1, false};
  for (int32_t i = inner - 1; i >= 0; i--) {
    const int64_t lines = shaped->shape[axes.lines];
    const bool is_small = lines < FEW_LINES && lines * shaped->shape[inner] < FEW_ELEMENTS;
    if ((lines < 4 || is_small) && shaped->shape[i] > (lines < 4 ? 1 : 2) * lines) axes.lines = i;
  }
  for (const view *of = draft->operands; of < draft->operands + draft->operand_count; of++) {
    const int64_t size = dtype_size(of->dtype);
    for (int32_t i = 0; i < inner && llabs(of->strides[inner]) > 2 * size; i++) {
      if (of->strides[i] == size && shaped->shape[i] >= 4) axes.lines = i, axes.transposes = true;
    }
  }
  bool is_short = shaped->shape[inner] * 4 <= kernels_of(draft)->lanes;
  if (!folds && is_short && axes.lines >= 0 &&
      shaped->shape[axes.lines] > 4 * shaped->shape[inner]) {
    return (map_axes){axes.lines, inner, false};
  }
  return axes;
}

static bool prepare_slot(step_draft *draft, map_job *job, int32_t number, map_axes axes,
                         bool is_folded) {
  const view *of = &draft->operands[number];
  const bool is_output = number < job->outputs, is_same = of->dtype == job->dtype;
  int64_t *strides = take(draft->memory, of->rank, sizeof *strides);
  if (!strides || (is_folded && !is_same)) return false;
  for (int32_t i = 0, outer = 0; i < of->rank; i++) {
    if (i != axes.inner && i != axes.lines) strides[outer++] = of->strides[i];
  }
  map_slot *slot = &job->operand[number];
  *slot = (map_slot){
      .at = of->at,
      .line = axes.lines < 0 ? 0 : of->strides[axes.lines],
      .step = of->strides[axes.inner],
      .mode = SLOT_MOVED,
      .dtype = of->dtype,
      .move = is_output ? mover(draft, of->dtype, job->dtype) : mover(draft, job->dtype, of->dtype),
      .strides = strides};
  if (is_folded) {
    slot->mode = SLOT_FOLDED;
  } else if (is_same && (job->length < 2 || slot->step == (int64_t)dtype_size(of->dtype))) {
    slot->mode = SLOT_DIRECT;
  } else if (is_same && slot->step == 0 && !is_output) {
    slot->mode = SLOT_SPREAD;
  }
  return true;
}

static bool adjoins(const map_job *job, const map_slot *slot) {
  if (slot->mode == SLOT_DIRECT) return slot->line == job->length * (int64_t)dtype_size(job->dtype);
  return slot->mode != SLOT_SPREAD || !slot->line;
}

/* Short lines leave lanes idle in every instruction. Copying them together does so only once. */
static void flatten_short_lines(map_job *job, int64_t lanes) {
  if (job->length >= 3 * lanes || job->length % lanes == 0 || job->lines < 2 * lanes) return;
  int32_t copies = 0, instructions = 0;
  for (const map_slot *slot = job->operand; slot < job->operand + job->operands; slot++) {
    copies += !adjoins(job, slot) && slot->line;
  }
  for (int32_t i = 0; i < job->instruction_count; i++) {
    instructions += job->instructions[i].code < CODE_FOLD;
  }
  if (!(job->is_flat = instructions > copies)) return;
  for (map_slot *slot = job->operand; slot < job->operand + job->operands; slot++) {
    if (!adjoins(job, slot)) slot->mode = SLOT_MOVED;
  }
}

bool prepare_map(step_draft *draft) {
  const int64_t *parameters = draft->parameters, operands = draft->operand_count;
  if (draft->parameter_count % 5 != 2 || parameters[0] < 1 || parameters[0] >= operands ||
      parameters[1] < 0 || parameters[1] > MAX_SLOTS - operands) {
    return false;
  }
  NEW_JOB(map_job, job);
  const view *shaped = &draft->operands[operands - 1];
  *job = (map_job){.outputs = draft->written_count = parameters[0],
                   .operands = operands,
                   .slots = operands + parameters[1],
                   .instruction_count = draft->parameter_count / 5,
                   .dtype = draft->dtype,
                   .operand = take(draft->memory, operands, sizeof(map_slot))};
  int64_t *shape = take(draft->memory, shaped->rank, sizeof *shape);
  bool folded[MAX_SLOTS] = {false}, folds = false;
  if (!job->operand || !shape || !shaped->rank ||
      !read_instructions(draft, job, elements_of(shaped, shaped->rank), folded, &folds)) {
    return false;
  }
  const int64_t strip = STRIP_BYTES / dtype_size(job->dtype), lanes = kernels_of(draft)->lanes;
  const int32_t last = shaped->rank - 1;
  for (int32_t i = 0; i < operands; i++) {
    const view *of = &draft->operands[i];
    int64_t length =
        folded[i] ? most_of(parts_of(shaped->shape[last], strip), 1) : shaped->shape[last];
    if (of->rank != shaped->rank || !same_extents(of, shaped, last) || of->shape[last] != length)
      return false;
  }

  const map_axes axes = choose_axes(draft, shaped, folds);
  job->length = shaped->shape[axes.inner];
  job->lines = axes.lines < 0 ? 1 : shaped->shape[axes.lines];
  bool is_lone = true, is_moved = false;
  for (int32_t i = 0; i < operands; i++) {
    if (!prepare_slot(draft, job, i, axes, folded[i])) return false;
  }
  flatten_short_lines(job, lanes);
  for (int32_t i = 0; i < operands; i++) {
    is_lone &= job->operand[i].mode == SLOT_DIRECT;
    is_moved |= job->operand[i].mode == SLOT_MOVED;
  }
  int64_t longest = axes.transposes && !folds ? strip / lanes : strip;
  const int64_t run = job->is_flat ? job->lines * job->length : job->length;
  const bool has_chains = least_of(run, longest) >= maps_of(draft)->chain_length;
  if (has_chains && find_chains(job) && !is_moved) longest *= STREAMED_STRIPS;
  job->tile_length = least_of(most_of(job->length, 1), longest);
  const int64_t pitch = job->is_flat ? job->length : parts_of(job->tile_length, lanes) * lanes;
  const int64_t strips = most_of(TILE_STRIPS / job->slots, 1);
  const int64_t together = job->is_flat ? maps_of(draft)->chain_length : 1;
  job->tile_lines =
      least_of(most_of(strips * strip / pitch / together, 1) * together, most_of(job->lines, 1));
  job->line_tiles = parts_of(job->lines, job->tile_lines);
  job->aligns =
      !folds && job->operand->mode == SLOT_DIRECT && job->length >= ALIGNED_STRIPS * strip;
  job->length_tiles = most_of(parts_of(job->length, job->tile_length), folds) + job->aligns;
  job->outer_count = 1;
  for (int32_t i = 0; i <= last; i++) {
    if (i != axes.inner && i != axes.lines)
      job->outer_count *= shape[job->rank++] = shaped->shape[i];
  }
  job->has_lines_outermost = axes.lines == 0;
  const int64_t tasks = job->outer_count * job->line_tiles * job->length_tiles;
  job->shape = shape;
  is_lone &= tasks == 1 && !has_chains && !job->is_flat;
  job->pitch = pitch * dtype_size(job->dtype);
  job->slot_bytes = parts_of(job->tile_lines * job->pitch, 64) * 64 + SLOT_GAP;
  draft->scratch_bytes = job->slots * job->slot_bytes;
  return finish(draft, is_lone ? maps_of(draft)->lone_map : maps_of(draft)->map, tasks,
                elements_of(shaped, shaped->rank),
                ELEMENT_COST * (job->instruction_count + operands));
}

bool prepare_reduce(step_draft *draft) {
  const view *to = draft->operands, *from = to + 1;
  if (!takes(draft, 2, 1) || !all_of_dtype(draft) || from->rank != to->rank + 1 ||
      !has_adjacent_last_axis(to) || !has_adjacent_last_axis(from) ||
      !same_extents(to, from, to->rank - 1) || to->shape[to->rank - 1] != from->shape[to->rank]) {
    return false;
  }
  NEW_JOB(reduce_job, job);
  const map_kernels *kernels = maps_of(draft);
  *job = (reduce_job){to, from, (int32_t)draft->parameters[0],
                      parts_of(to->shape[to->rank - 1], kernels->reduce_length)};
  return finish(draft, kernels->reduce, elements_of(to, to->rank - 1) * job->strips,
                elements_of(from, from->rank), ELEMENT_COST);
}
