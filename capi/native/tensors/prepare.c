#include "prepare.h"

#include <stdlib.h>
#include <string.h>

#include "attention.h"
#include "base/array.h"
#include "chains.h"
#include "fields/fields.h"
#include "forest.h"
#include "format.h"
#include "halo.h"
#include "indexing.h"
#include "matrices/matrices.h"
#include "patches.h"
#include "rows/region.h"
#include "sorting.h"

enum { ELEMENT_COST = 4, INDEXED_COST = 32, MAX_GEOMETRY = 1 << 20 };

#define NEW_JOB(type, name)                          \
  type *name = take(draft->memory, 1, sizeof(type)); \
  if (!name) return false;                           \
  draft->step->job = name

static int64_t elements_of(const view *of, int32_t rank) {
  int64_t count = 1;
  for (int32_t i = 0; i < rank; i++) count *= of->shape[i];
  return count;
}

static bool same_extents(const view *a, const view *b, int32_t count) {
  return a->rank >= count && b->rank >= count &&
         !memcmp(a->shape, b->shape, count * sizeof *a->shape);
}

static bool same_shape(const view *a, const view *b) {
  return a->rank == b->rank && same_extents(a, b, a->rank);
}

static bool has_adjacent_last_axis(const view *of) {
  return of->rank > 0 && (of->shape[of->rank - 1] < 2 ||
                          of->strides[of->rank - 1] == (int64_t)dtype_size(of->dtype));
}

static bool takes(const step_draft *draft, int64_t operands, int64_t parameters) {
  return draft->operand_count == operands && draft->parameter_count == parameters;
}

static bool all_of_dtype(const step_draft *draft) {
  for (int64_t i = 0; i < draft->operand_count; i++) {
    if (draft->operands[i].dtype != draft->dtype) return false;
  }
  return true;
}

static const tensor_kernels *kernels_of(const step_draft *draft) {
  return draft->stage->kernels->tensors[draft->dtype != FERRULE_REAL32];
}

static const map_kernels *maps_of(const step_draft *draft) {
  return draft->stage->kernels->maps[draft->dtype != FERRULE_REAL32];
}

static plane_kernel *mover(const step_draft *draft, int32_t to, int32_t from) {
  return plane_kernel_for(draft->stage->kernels->tensors, to, from, false);
}

/* `count` elements, each of which costs `each`. */
static bool finish(step_draft *draft, job_kernel *kernel, int64_t tasks, int64_t count,
                   double each) {
  double cost = (double)count * each * (draft->dtype == FERRULE_REAL32 ? 1 : 2);
  draft->step->kernel = kernel;
  draft->step->tasks = tasks;
  draft->step->cost = cost < 0x1p62 ? (int64_t)cost : INT64_MAX;
  return true;
}

static bool set_failure(step_draft *draft, int64_t text) {
  return (draft->step->failure = stage_text(draft->stage, text)) != NULL;
}

static bool prepare_move(step_draft *draft) {
  const view *to = draft->operands, *from = to + 1;
  if (!takes(draft, 2, 0) || !same_shape(to, from)) return false;
  NEW_JOB(move_job, job);
  plane_kernel *kernel = plane_kernel_for(draft->stage->kernels->tensors, to->dtype, from->dtype,
                                          draft->writes_result);
  draft->plain_operands = draft->writes_result;
  const int64_t tasks = move_prepare(job, to, from, kernel);
  return finish(draft, move_run, tasks, elements_of(to, to->rank), 4 * ELEMENT_COST);
}

/* ---- Maps ---- */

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

static bool prepare_map(step_draft *draft) {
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

static bool prepare_reduce(step_draft *draft) {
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

/* ---- Products ---- */

enum { FIRST_CACHE_BYTES = 48 << 10 };

/* Takes the last operand off a product that may round: its weights in pairs of bfloat16, two pairs
 * to an int64. Returns a view of them with a pair to an element, or NULL if they do not fit. */
static const view *take_pairs(step_draft *draft) {
  if (draft->operand_count < 4 || draft->dtype != FERRULE_REAL32) return NULL;
  const view *weights = draft->operands + 2, *words = draft->operands + --draft->operand_count;
  view *pairs = take(draft->memory, 1, sizeof *pairs);
  const int32_t last = words->rank - 1;
  if (!pairs || last < 1 || words->dtype != FERRULE_INT64 || !has_adjacent_last_axis(words) ||
      weights->rank != words->rank || !same_extents(words, weights, last - 1) ||
      2 * words->shape[last - 1] != weights->shape[last - 1] ||
      2 * words->shape[last] != weights->shape[last]) {
    return NULL;
  }
  *pairs = *words;
  pairs->dtype = FERRULE_REAL32;
  pairs->shape[last] *= 2;
  pairs->strides[last] /= 2;
  return pairs;
}

static bool prepare_contract(step_draft *draft) {
  const view *pairs = NULL;
  if (draft->parameter_count != 1 ||
      (draft->parameters[0] & CONTRACT_ROUNDS && !(pairs = take_pairs(draft))) ||
      !(takes(draft, 3, 1) || takes(draft, 4, 1)) || !is_real(draft->dtype) ||
      !all_of_dtype(draft)) {
    return false;
  }
  const view *c = draft->operands, *a = c + 1, *b = c + 2;
  const view *addend = draft->operand_count == 4 ? c + 3 : NULL;
  const int32_t rank = c->rank - 2;
  if (rank < 0 || a->rank != c->rank || !same_extents(a, c, rank + 1) ||
      !same_extents(b, c, rank) || !has_adjacent_last_axis(c) ||
      (addend && !(same_shape(addend, c) && has_adjacent_last_axis(addend)))) {
    return false;
  }
  const int64_t m = c->shape[rank], n = c->shape[rank + 1], k = a->shape[rank + 1];
  const int64_t panel = PANEL_BYTES / real_size(draft->dtype), *own = b->shape + rank;
  const bool is_packed = b->rank == rank + 3, as_dots = draft->parameters[0] & CONTRACT_AS_DOTS;
  if (is_packed ? as_dots || own[0] != parts_of(n, panel) || own[1] != k || own[2] != panel
                : b->rank != rank + 2 || own[as_dots] != k || own[!as_dots] != n) {
    return false;
  }
  const bool packs_b = !has_adjacent_last_axis(b);
  const bool repeats_b = !b->strides[b->rank - 1] && elements_of(b, b->rank);
  if (packs_b && (is_packed || as_dots || repeats_b)) return false;
  if (as_dots && (n < 1 || n > MAX_DOT_COLUMNS || !has_adjacent_last_axis(a))) return false;
  NEW_JOB(contract_job, job);
  *job = (contract_job){.c = c,
                        .a = a,
                        .b = b,
                        .addend = addend,
                        .rank = rank,
                        .relu = draft->parameters[0] & CONTRACT_RELU,
                        .m = m,
                        .n = n,
                        .k = k,
                        .row_blocks = parts_of(m, CONTRACT_ROWS),
                        .block_columns = 32 * panel,
                        .panel_stride = is_packed ? b->strides[rank] : PANEL_BYTES,
                        .b_stride = b->strides[rank + is_packed],
                        .b_step = packs_b ? b->strides[rank + 1] : 0,
                        .copy = mover(draft, draft->dtype, draft->dtype)};
  draft->overread = packs_b ? NULL : b;
  draft->scratch_bytes = packs_b ? least_of(k, RUN_TERMS) * LONE_COLUMNS * PANEL_BYTES : 0;
  job->column_blocks = parts_of(n, job->block_columns);
  const tensor_kernels *kernels = kernels_of(draft);
  const int64_t tasks = elements_of(c, rank) * job->row_blocks * job->column_blocks;
  if (pairs && kernels->rounded_contract) {
    if (!is_packed || packs_b || !has_adjacent_last_axis(a)) return false;
    job->b = pairs;
    job->k /= 2;
    job->panel_stride = pairs->strides[rank];
    job->b_stride = pairs->strides[rank + 1];
    draft->scratch_bytes = PAIRED_RUN_BYTES;
    return finish(draft, kernels->rounded_contract, tasks, elements_of(c, c->rank),
                  k / 2 + ELEMENT_COST);
  }
  const bool outgrows_cache = (double)n * k * real_size(draft->dtype) > FIRST_CACHE_BYTES;
  const bool is_lone = !packs_b && tasks == 1 && m == 1 && k <= RUN_TERMS &&
                       (n <= LONE_COLUMNS * kernels->lanes || outgrows_cache);
  return finish(draft,
                as_dots   ? kernels->dots
                : is_lone ? kernels->lone_row
                          : kernels->contract,
                tasks, elements_of(c, c->rank), k + ELEMENT_COST);
}

static bool read_score_instructions(step_draft *draft, attention_job *job) {
  map_instruction *each = take(draft->memory, job->instruction_count, sizeof *each);
  if (!(job->instructions = each)) return false;
  for (int32_t i = 0; i < job->instruction_count; i++) {
    const int64_t *words = draft->parameters + 1 + 4 * i, code = words[0];
    for (int k = 1; k < 4; k++) {
      if (words[k] < 0 || words[k] > job->term_count) return false;
    }
    map_function *function = maps_of(draft)->function_for(code, INT32_MAX);
    if (!function || code >= CODE_COPY) return false;
    each[i] = (map_instruction){function, 0, words[1], words[2], words[3], code, {0}};
  }
  return true;
}

static bool prepare_attention(step_draft *draft) {
  const int64_t operands = draft->operand_count;
  if (operands < 4 || operands > 4 + MAX_SCORE_TERMS || draft->parameter_count % 4 != 1 ||
      !is_real(draft->dtype) || !all_of_dtype(draft) || draft->operands->rank < 2) {
    return false;
  }
  const view *to = draft->operands, *query = to + 1, *key = to + 2;
  const int32_t rank = to->rank - 2;
  const int64_t n = to->shape[rank], width = to->shape[rank + 1];
  const int64_t m = key->shape[rank], depth = query->shape[rank + 1];
  const int64_t ends[][2] = {{n, width}, {n, depth}, {m, depth}, {m, width}, {n, m}};
  for (int64_t i = 0; i < operands; i++) {
    if (to[i].rank != to->rank || !same_extents(&to[i], to, rank) ||
        memcmp(to[i].shape + rank, ends[least_of(i, 4)], sizeof *ends))
      return false;
  }
  NEW_JOB(attention_job, job);
  *job = (attention_job){.to = to,
                         .query = query,
                         .key = key,
                         .value = to + 3,
                         .terms = to + 4,
                         .term_count = operands - 4,
                         .instruction_count = draft->parameter_count / 4,
                         .rank = rank,
                         .query_blocks = parts_of(n, QUERY_BYTES / real_size(draft->dtype)),
                         .is_causal = draft->parameters[0] & ATTENTION_CAUSAL,
                         .allows_none = draft->parameters[0] & ATTENTION_ALLOWS_NONE};
  draft->scratch_bytes = attention_scratch_lines(job) * QUERY_BYTES;
  const int64_t tasks = width ? elements_of(to, rank) * job->query_blocks : 0;
  return read_score_instructions(draft, job) &&
         finish(draft, kernels_of(draft)->attention, tasks, elements_of(to, rank + 1),
                (double)m * (depth + width + 4 * ELEMENT_COST));
}

static bool read_geometry(const step_draft *draft, conv_job *job) {
  job->axes[0] = (conv_axis){.extent = job->y->shape[0], .taps = 1, .stride = 1, .dilation = 1};
  job->taps = 1;
  for (int32_t i = 1; i < CONV_AXES; i++) {
    const int64_t *words = draft->parameters + 4 * i - 2;
    for (int k = 0; k < 4; k++) {
      if (words[k] < (k < 3) || words[k] > MAX_GEOMETRY) return false;
    }
    job->axes[i] = (conv_axis){.extent = job->y->shape[i + 1],
                               .taps = words[0],
                               .stride = words[1],
                               .dilation = words[2],
                               .padding = words[3]};
    job->taps *= words[0];
  }
  int64_t terms;
  return !__builtin_mul_overflow(job->taps, job->channels, &terms) && terms > 0 &&
         terms == job->weights->shape[2];
}

static bool is_conv_panels(const view *of) {
  const int64_t size = dtype_size(of->dtype);
  return of->rank == 4 && elements_of(of, 4) && of->shape[3] == CONV_PANEL &&
         of->strides[3] == size && (of->shape[2] == 1 || of->strides[2] == CONV_PANEL * size);
}

static bool prepare_conv(step_draft *draft) {
  const view *pairs = NULL;
  if (draft->parameter_count != 14 ||
      (draft->parameters[1] & CONV_ROUNDS && !(pairs = take_pairs(draft))) ||
      !takes(draft, 5, 14) || !is_real(draft->dtype) || !all_of_dtype(draft)) {
    return false;
  }
  const view *y = draft->operands, *x = y + 1, *weights = y + 2, *last = y + 3, *slope = y + 4;
  const int64_t flags = draft->parameters[1];
  const bool relu = draft->parameters[0] == MAP_relu;
  const int64_t code = relu ? CODE_COPY : draft->parameters[0];
  if (y->rank != 5 || x->rank != 5 || slope->rank || !same_extents(x, y, 1) ||
      !has_adjacent_last_axis(y) || !is_conv_panels(weights) || !is_conv_panels(last) ||
      !same_extents(last, weights, 2) || last->shape[2] != 3 || code >= CODE_FOLD) {
    return false;
  }
  NEW_JOB(conv_job, job);
  const int64_t groups = weights->shape[0];
  *job = (conv_job){
      .y = y,
      .x = x,
      .weights = weights,
      .finish = last,
      .slope = slope,
      .groups = groups,
      .channels = x->shape[1] / groups,
      .outputs = y->shape[1] / groups,
      .relu = relu,
      .rescales = flags & CONV_RESCALES,
      .owns_gaps = flags & CONV_OWNS_GAPS,
      .activation = {maps_of(draft)->function_for(code, INT64_MAX), 0, 1, 2, 2, (uint8_t)code, {0}},
      .copy = mover(draft, draft->dtype, draft->dtype)};
  if (!job->activation.function || !read_geometry(draft, job) ||
      weights->shape[1] != parts_of(job->outputs, CONV_PANEL)) {
    return false;
  }
  const int64_t count = job->outputs ? elements_of(y, 5) : 0;
  const tensor_kernels *kernels = kernels_of(draft);
  if (!count) return finish(draft, kernels->conv, 0, 0, 0);
  if (pairs && kernels->rounded_conv) {
    if (job->channels % 2 || !is_conv_panels(pairs) || !has_adjacent_last_axis(x)) return false;
    job->rounds = true;
    job->weights = pairs;
  }
  conv_job *ends = take(draft->memory, 1, sizeof *ends);
  if (!ends || !(draft->scratch_bytes = plan_patches(job, ends, kernels->lanes))) return false;
  if (job->reads_in_place && job->by_stacks) draft->overread = x;
  const int64_t tasks = own_tasks(job) + (job->ends ? own_tasks(ends) : 0);
  job_kernel *kernel = job->rounds       ? kernels->rounded_conv
                       : job->is_abreast ? kernels->abreast
                       : job->by_stacks  ? kernels->stacks
                                         : kernels->conv;
  return finish(draft, kernel, tasks, count, weights->shape[2] + 3);
}

/* ---- Indices ---- */

static bool prepare_indexed(step_draft *draft) {
  const bool scatters = draft->step->kind == TENSOR_SCATTER;
  if (!takes(draft, 3, 2 + scatters) || !set_failure(draft, draft->parameters[1])) return false;
  const view *walked = draft->operands + scatters, *picked = draft->operands + !scatters;
  const view *index = draft->operands + 2;
  const int64_t axis = draft->parameters[0], code = scatters ? draft->parameters[2] : 0;
  if (!same_shape(walked, index) || picked->rank != walked->rank || axis < 0 ||
      axis >= walked->rank || index->dtype != FERRULE_INT64 || walked->dtype != picked->dtype ||
      (scatters && !scatter_knows(walked->dtype, code))) {
    return false;
  }
  NEW_JOB(indexed_job, job);
  *job = (indexed_job){
      walked, picked, index, {0}, picked->shape[axis], picked->strides[axis], (int32_t)code, NULL};
  if (!scatters)
    job->copy = plane_kernel_for(draft->stage->kernels->tensors, walked->dtype, walked->dtype,
                                 draft->writes_result);
  for (int32_t i = 0; i < walked->rank; i++) {
    if (i != axis && picked->shape[i] != walked->shape[i]) return false;
    if (i != axis) job->picked_strides[i] = picked->strides[i];
  }
  draft->plain_operands = !scatters && draft->writes_result && takes_long_runs(job);
  const int64_t count = elements_of(walked, walked->rank);
  /* A cost of nothing keeps a scatter on one thread. */
  return finish(draft, scatters ? scatter_run : gather_run,
                count ? elements_of(walked, walked->rank - 1) : 0, count,
                scatters ? 0 : INDEXED_COST);
}

/* Returns the number of tasks. */
static int64_t group_lines(line_groups *lines, const view *to, const view *from, int64_t size) {
  const int32_t axis = to->rank - 2;
  *lines = axis < 0 ? (line_groups){1, size, 1, 0, 0}
                    : (line_groups){to->shape[axis], size, parts_of(to->shape[axis], size),
                                    to->strides[axis], from->strides[axis]};
  return elements_of(to, axis) * lines->groups;
}

enum { MOST_INSERTED = 64, MOST_IN_NETWORK = 4096 };

static bool prepare_sort(step_draft *draft) {
  const view *to = draft->operands, *from = to + 1;
  if (!takes(draft, 2, 2) || !to->rank || to->rank != from->rank ||
      !same_extents(to, from, to->rank - 1) || to->dtype != FERRULE_INT64 ||
      from->dtype != draft->dtype) {
    return false;
  }
  NEW_JOB(sort_job, job);
  if (!elements_of(to, to->rank)) return finish(draft, radix_sort_run, 0, 0, 0);
  const int64_t first_rank = draft->parameters[1];
  const int64_t length = from->shape[to->rank - 1], count = elements_of(from, from->rank);
  if (first_rank < 0 || first_rank > length - to->shape[to->rank - 1]) return false;
  const int64_t end_rank = first_rank + to->shape[to->rank - 1], lanes = kernels_of(draft)->lanes;
  *job = (sort_job){to, from, draft->parameters[0], first_rank, .kept = length};
  if (end_rank == 1 || (end_rank <= MOST_INSERTED && 4 * end_rank <= length)) job->kept = end_rank;
  const int64_t tasks = group_lines(&job->lines, to, from, lanes);
  /* A network's work on each element grows with the square of its depth. */
  const int64_t depth = 64 - __builtin_clzll(job->kept);
  if (job->kept <= MOST_IN_NETWORK && length <= INT32_MAX &&
      depth * depth <= 20 * least_of(job->lines.count, lanes)) {
    draft->scratch_bytes = 2 * job->kept * lanes * dtype_size(from->dtype);
    return finish(draft, kernels_of(draft)->ranking, tasks, count, 2 * INDEXED_COST);
  }
  draft->scratch_bytes = radix_sort_scratch_bytes(length);
  return finish(draft, radix_sort_run, count / length, count, 16 * INDEXED_COST);
}

static bool is_table(const view *of, int32_t dtype, int64_t row_bytes) {
  return of->dtype == dtype && of->shape[1] * (int64_t)dtype_size(dtype) == row_bytes &&
         of->shape[0] <= INT32_MAX && (of->shape[0] < 2 || of->strides[0] == row_bytes);
}

static bool prepare_forest(step_draft *draft) {
  if (!takes(draft, 6, 3) || !set_failure(draft, draft->parameters[2])) return false;
  const view *to = draft->operands, *x = to + 1, *columns = to + 2, *cuts = to + 3;
  const view *blocks = to + 4, *leaves = to + 5;
  for (const view *of = to; of <= leaves; of++) {
    if (of->rank != 2 || !has_adjacent_last_axis(of)) return false;
  }
  const int64_t trees = draft->parameters[0], cut_levels = draft->parameters[1];
  if (!is_real(to->dtype) || to->dtype != draft->dtype || !is_real(x->dtype) ||
      !same_extents(x, to, 1) || !is_table(columns, FERRULE_INT64, sizeof(tree_column)) ||
      !is_table(cuts, FERRULE_INT64, sizeof(cut_node)) || cuts->shape[0] < columns->shape[0] ||
      !is_table(blocks, FERRULE_INT64, sizeof(uint32_t[BLOCK_WORDS])) ||
      !is_table(leaves, to->dtype, to->shape[1] * real_size(to->dtype)) || trees < 0 ||
      trees > blocks->shape[0] || blocks->shape[0] > UINT32_MAX / BLOCK_WORDS ||
      cut_levels > MOST_CUT_LEVELS) {
    return false;
  }
  NEW_JOB(forest_job, job);
  *job = (forest_job){to, x, columns, cuts, blocks, leaves, trees, cut_levels, LEAST_COLUMN_BITS};
  while (INT64_C(1) << job->column_bits < columns->shape[0]) job->column_bits++;
  draft->scratch_bytes = room_for_keys(job->column_bits) * (sizeof(uint32_t) + sizeof(any_real));
  return finish(draft, kernels_of(draft)->forest, parts_of(to->shape[0], FOREST_ROWS), to->shape[0],
                2.0 * INDEXED_COST * trees);
}

static bool prepare_matrices(step_draft *draft) {
  const bool solves = draft->step->kind == TENSOR_SOLVE;
  NEW_JOB(matrix_job, job);
  if (draft->parameter_count != 1 ||
      !matrix_prepare(job, draft->stage->kernels, solves, draft->parameters[0], draft->operands,
                      draft->operand_count))
    return false;
  draft->written_count = solves ? 1 : draft->operand_count - 1;
  draft->scratch_bytes = job->tasks ? job->kernels->scratch_bytes(job) : 0;
  return finish(draft, job->kernels->run, job->tasks, job->tasks, job->cost);
}

static bool prepare_field(step_draft *draft) {
  if (draft->parameter_count != 1 || !is_real(draft->dtype) || !all_of_dtype(draft)) return false;
  const field_kernels *kernels = draft->stage->kernels->fields[kind_of(draft->dtype)];
  const int64_t how = draft->parameters[0], count = draft->operand_count;
  field_work work;
  if (draft->step->kind == TENSOR_FOURIER) {
    NEW_JOB(fourier_job, job);
    if (!fourier_prepare(job, &work, kernels, how, draft->operands, count)) return false;
  } else {
    NEW_JOB(sampling_job, job);
    const bool deposits = draft->step->kind == TENSOR_DEPOSIT;
    if (!sampling_prepare(job, &work, kernels, deposits, how, draft->operands, count)) return false;
  }
  draft->written_count = work.written_count;
  draft->scratch_bytes = work.scratch_bytes;
  return finish(draft, work.kernel, work.tasks, work.tasks, work.cost);
}

static bool prepare_running(step_draft *draft) {
  const view *to = draft->operands, *from = to + 1, *start = to + 2;
  if (!takes(draft, 3, 1) || !same_shape(to, from) || start->rank + 1 != to->rank ||
      !same_extents(to, start, start->rank) || to->dtype != draft->dtype ||
      from->dtype != draft->dtype || start->dtype == FERRULE_REAL32) {
    return false;
  }
  NEW_JOB(running_job, job);
  *job = (running_job){to, from, start, {0}};
  job_kernel *kernel = kernels_of(draft)->running_for(draft->parameters[0]);
  const int64_t tasks = group_lines(&job->lines, to, from, RUNNING_LINES);
  return kernel && finish(draft, kernel, tasks, elements_of(to, to->rank), INDEXED_COST);
}

static bool prepare_iota(step_draft *draft) {
  const view *to = draft->operands;
  const bool counts_rows = takes(draft, 1, 2);
  if (!(counts_rows || takes(draft, 1, 1)) || to->rank != 1 || to->dtype != FERRULE_INT64 ||
      !has_adjacent_last_axis(to))
    return false;
  NEW_JOB(iota_job, job);
  *job = (iota_job){to, draft->parameters[0], counts_rows ? draft->parameters[1] : 0,
                    draft->first_row};
  return finish(draft, iota_run, 1, 0, 0);
}

static bool prepare_check(step_draft *draft) {
  if (!takes(draft, 1, 1) || draft->operands->rank || !set_failure(draft, draft->parameters[0]))
    return false;
  draft->step->job = draft->operands;
  draft->written_count = 0;
  return finish(draft, check_run, 1, 0, 0);
}

static bool prepare_rows(step_draft *draft) {
  const int64_t *parameters = draft->parameters, operands = draft->operand_count;
  if (draft->parameter_count < 3 || parameters[0] < 0 ||
      parameters[0] >= draft->stage->header.regions || parameters[1] < 0 ||
      parameters[1] > operands || !set_failure(draft, parameters[2])) {
    return false;
  }
  for (int64_t i = 0; i < operands; i++) {
    if (draft->operands[i].rank != 1 || !has_adjacent_last_axis(&draft->operands[i])) return false;
  }
  NEW_JOB(rows_job, job);
  *job = (rows_job){draft->stage->data + draft->stage->regions[parameters[0]].offset,
                    draft->operands,
                    draft->needs,
                    take(draft->memory, operands, sizeof(region_operand)),
                    (int32_t)parameters[1],
                    (int32_t)operands,
                    (int32_t)draft->parameter_count - 3,
                    parameters + 3};
  draft->first_written = parameters[1];
  draft->written_count = operands - parameters[1];
  return job->room && finish(draft, NULL, 1, 0, 0);
}

static bool prepare_exchange(step_draft *draft) {
  const view *rows = draft->operands;
  const int64_t *parameters = draft->parameters;
  if (!takes(draft, 2, 3) || rows->rank != 2 || rows->dtype != FERRULE_REAL64) return false;
  const int64_t count = rows->shape[0], row_bytes = rows->shape[1] * sizeof(double);
  NEW_JOB(exchange_job, job);
  *job = (exchange_job){rows, parameters[0], parameters[1], parameters[2]};
  return has_adjacent_last_axis(rows) && (count < 2 || rows->strides[0] == row_bytes) &&
         job->way >= 0 && job->way <= HALO_LARGEST &&
         (job->way < FERRULE_EXCHANGE_SUM || count == 1) && finish(draft, NULL, 1, 0, 0);
}

bool prepare_step(step_draft *draft) {
  static bool (*const preparers[TENSOR_KINDS])(step_draft *) = {
      [TENSOR_MOVE] = prepare_move,         [TENSOR_IOTA] = prepare_iota,
      [TENSOR_MAP] = prepare_map,           [TENSOR_REDUCE] = prepare_reduce,
      [TENSOR_CONTRACT] = prepare_contract, [TENSOR_CONV] = prepare_conv,
      [TENSOR_GATHER] = prepare_indexed,    [TENSOR_SCATTER] = prepare_indexed,
      [TENSOR_SORT] = prepare_sort,         [TENSOR_CHECK] = prepare_check,
      [TENSOR_ROWS] = prepare_rows,         [TENSOR_FOREST] = prepare_forest,
      [TENSOR_FACTOR] = prepare_matrices,   [TENSOR_SOLVE] = prepare_matrices,
      [TENSOR_FOURIER] = prepare_field,     [TENSOR_SAMPLE] = prepare_field,
      [TENSOR_DEPOSIT] = prepare_field,     [TENSOR_RUNNING] = prepare_running,
      [TENSOR_EXCHANGE] = prepare_exchange, [TENSOR_ATTENTION] = prepare_attention};
  draft->first_written = 0;
  draft->written_count = 1;
  return preparers[draft->step->kind](draft);
}
