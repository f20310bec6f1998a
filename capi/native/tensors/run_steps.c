#include "run_steps.h"

#include <stdatomic.h>

#include "base/error.h"
#include "indexing.h"
#include "native.h"
#include "pool.h"
#include "rows/region.h"
#include "workspace.h"

/* The multiply-adds that pay for another thread. */
enum { THREAD_COST = 1 << 18, MOVED_ELEMENT_COST = 16 };

bool runner_prepare(step_runner *runner, bound_stage *bound) {
  workspace *space = &thread_workspace;
  char *arena = workspace_buffer(space, BUFFER_ARENA, bound->arena_bytes);
  runner->scratch_bytes = bound->scratch_bytes;
  runner->scratch = workspace_buffer(space, BUFFER_TILES, bound->scratch_bytes);
  if (arena) stage_place(runner->stage, bound, arena);
  return arena && runner->scratch;
}

typedef struct {
  const bound_step *step;
  size_t scratch_bytes;
  atomic_bool failed;
} shared_step;

static void *join_step(void *context) {
  return workspace_buffer(&thread_workspace, BUFFER_TILES, ((shared_step *)context)->scratch_bytes);
}

static void work_on_step(void *context, void *scratch, int64_t first, int64_t end) {
  shared_step *shared = context;
  if (!shared->step->kernel(shared->step->job, first, end, scratch)) shared->failed = true;
}

static inline bool run_job(const step_runner *runner, const bound_step *step) {
  if (runner->threads < 2 || step->cost < 2 * THREAD_COST || step->tasks < 2) {
    return !step->tasks || step->kernel(step->job, 0, step->tasks, runner->scratch);
  }
  shared_step shared = {step, runner->scratch_bytes, false};
  pool_share(least_of(runner->threads, step->cost / THREAD_COST),
             &(pool_tasks){join_step, work_on_step, &shared, step->tasks});
  return !shared.failed;
}

void run_move(const step_runner *runner, const view *to, const view *from, bool plain_nans) {
  move_job job;
  plane_kernel *kernel =
      plane_kernel_for(runner->stage->kernels->tensors, to->dtype, from->dtype, plain_nans);
  bound_step step = {.kernel = move_run, .job = &job, .cost = MOVED_ELEMENT_COST};
  step.tasks = move_prepare(&job, to, from, kernel);
  for (int32_t i = 0; i < to->rank; i++) step.cost *= to->shape[i];
  run_job(runner, &step);
}

static ferrule_status run_scan(step_runner *runner, const bound_step *step) {
  const scan_job *job = step->job;
  for (int64_t turn = 0; turn < job->turns; turn++) {
    if (job->condition && is_true(job->condition) != job->truth) break;
    for (const window *w = job->windows; w < job->windows + job->window_count; w++) {
      int64_t position = turn < w->count ? turn : w->count == 2 ? turn & 1 : turn % w->count;
      *w->base = *w->parent + w->start + position * w->stride;
    }
    TRY(run_steps(runner, step + 1, step + 1 + job->body));
  }
  return FERRULE_OK;
}

static ferrule_status run_region(step_runner *runner, const bound_step *step) {
  const rows_job *job = step->job;
  region_operand *operands = job->room;
  for (int32_t i = 0; i < job->operand_count; i++) {
    const view *of = &job->operands[i];
    bool is_wanted = i < job->input_count || job->needs[i] & runner->wanted;
    operands[i] = (region_operand){is_wanted ? address_of(of->at) : NULL, of->shape[0], of->dtype};
  }
  ferrule_status status =
      region_run(job->record, runner->stage->forms, runner->stage->kernels, job->sizes,
                 job->size_count, operands, job->operand_count, runner->threads);
  if (status != NATIVE_BAD_INDEX) return status;
  runner->failure = step->failure;
  return FERRULE_ERROR_MODEL;
}

static ferrule_status run_exchange(step_runner *runner, const bound_step *step) {
  const exchange_job *job = step->job;
  runner->failure =
      halo_exchange(runner->halo, (int32_t)job->way, (double *)address_of(job->rows->at),
                    job->rows->shape[0], job->own, job->rows->shape[1], job->number);
  return runner->failure ? FERRULE_ERROR_MODEL : FERRULE_OK;
}

static inline bool passes_screening(const step_runner *runner, const bound_step *step) {
  const bool is_indexed = step->kind == TENSOR_GATHER || step->kind == TENSOR_SCATTER;
  return !(step->need & runner->screened && is_indexed && step->tasks && *step->failure) ||
         indices_are_valid(step->job);
}

ferrule_status run_steps(step_runner *runner, const bound_step *step, const bound_step *end) {
  for (; step < end; step++) {
    const bool is_needed = step->need & runner->wanted;
    if (step->kernel) {
      if (is_needed ? run_job(runner, step) : passes_screening(runner, step)) continue;
      if (step->kind == TENSOR_CHECK && runner->skips_checks) continue;
      runner->failure = step->failure;
      runner->is_failed_check = step->kind == TENSOR_CHECK;
      return FERRULE_ERROR_MODEL;
    }
    if (is_needed && step->kind == TENSOR_EXCHANGE) {
      TRY(run_exchange(runner, step));
    } else if (is_needed) {
      TRY((step->kind == TENSOR_SCAN ? run_scan : run_region)(runner, step));
    }
    if (step->kind == TENSOR_SCAN) step += ((const scan_job *)step->job)->body;
  }
  return FERRULE_OK;
}
