/* Chooses the kernels of products, attention and convolutions. */
#include "attention.h"
#include "patches.h"
#include "preparers.h"

enum { FIRST_CACHE_BYTES = 48 << 10, MAX_GEOMETRY = 1 << 20 };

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

bool prepare_contract(step_draft *draft) {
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
  if (draft->parameters[0] & CONTRACT_OF_GAPS) {
    return draft->parameters[0] == CONTRACT_OF_GAPS &&
           finish(draft, kernels->gaps, tasks, elements_of(c, c->rank), 2 * k + ELEMENT_COST);
  }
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

bool prepare_attention(step_draft *draft) {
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

bool prepare_conv(step_draft *draft) {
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
