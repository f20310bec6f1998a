#include "prepare.h"

#include "fields/fields.h"
#include "forest.h"
#include "halo.h"
#include "indexing.h"
#include "matrices/matrices.h"
#include "preparers.h"
#include "rows/region.h"
#include "sorting.h"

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
