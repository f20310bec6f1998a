/* A call of a tensor variant: from the caller's arrays through scratch memory and back.
 *
 * Where division.c finds a way, rows go through all steps a chunk at a time. Threads then share the
 * chunks. Otherwise they share each step. */
#include "program.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "division.h"
#include "fpguard.h"
#include "narrowing.h"
#include "pool.h"
#include "ports.h"
#include "workspace.h"

enum { MAX_STAGES = 64, MAX_SYMBOLS = 256 };

ferrule_status tensors_open(const int64_t *words, int64_t count, const bytes *forms,
                            int64_t form_count, const kernel_set *kernels,
                            tensor_program **program) {
  *program = NULL;
  if (count < 1 || words[0] < 1 || words[0] > MAX_STAGES || words[0] >= count) return FERRULE_OK;
  tensor_program *opened = malloc(sizeof *opened + words[0] * sizeof(stage));
  if (!opened) return fail_memory();
  opened->stage_count = words[0];
  bool valid = true;
  for (int64_t i = 0, start = 1 + words[0]; valid && i < words[0];
       start += valid ? words[++i] : 0) {
    stage *next = &opened->stages[i];
    valid = words[1 + i] >= 0 && words[1 + i] <= count - start &&
            stage_open(next, i, words + start, words[1 + i], forms, form_count, kernels) &&
            next->header.symbols <= MAX_SYMBOLS &&
            (i + 1 == words[0] || (next->header.results == 1 && !next->header.updates));
  }
  if (valid) {
    *program = opened;
  } else {
    free(opened);
  }
  return FERRULE_OK;
}

size_t tensors_sizes_bytes(const tensor_program *program) {
  int64_t most = 0;
  for (const stage *each = program->stages; each <= last_stage(program); each++) {
    most = most_of(most, each->header.symbols + each->header.early_formulas);
  }
  return most * sizeof(int64_t);
}

static ferrule_status report(const tensor_call *call, ferrule_status status, const char *failure) {
  return status == FERRULE_ERROR_MODEL ? fail(status, "%s: %s", call->name, failure) : status;
}

/* ---- Matching ---- */

static tensor_fit unmet(tensor_call *call, const char *text) {
  call->unmet = text;
  return FIT_UNMET;
}

static tensor_fit match_stage(tensor_call *call, const stage *stage, const int64_t *measured) {
  const stage_header *header = &stage->header;
  const char *const other_state = "the shapes and kinds that the state had when it was made";
  for (int64_t port = header->inputs; port < header->inputs + header->slots; port++) {
    const ferrule_array *slot = given(call, stage, port);
    if (!slot || slot->rank != stage->ports[port].rank || slot->dtype != stage->ports[port].dtype) {
      return unmet(call, other_state);
    }
  }
  for (int64_t i = 0; i < header->symbols; i++) {
    const stage_symbol symbol = stage->symbols[i];
    call->sizes[i] = symbol.port < 0 ? measured[symbol.axis]
                                     : given_extent(call, stage, symbol.port, symbol.axis);
    if (call->sizes[i] < 0) return unmet(call, "sizes that are not negative");
  }
  if (!stage_evaluate(stage, call->sizes, header->early_formulas))
    return unmet(call, "smaller sizes");
  for (int64_t port = 0; port < header->inputs + header->slots; port++) {
    for (int32_t axis = 0; axis < stage->ports[port].rank; axis++) {
      if (given_extent(call, stage, port, axis) == call->sizes[stage->ports[port].shape[axis]])
        continue;
      call->misfit_port = port;
      return port < header->inputs && stage == last_stage(call->program)
                 ? FIT_WRONG_SHAPE
                 : unmet(call, port < header->inputs ? "inputs whose shapes agree" : other_state);
    }
  }
  for (const stage_condition *c = stage->conditions; c < stage->conditions + header->conditions;
       c++) {
    const int64_t value = call->sizes[c->size];
    bool holds = c->relation == RELATION_NOT_NEGATIVE ? value >= 0
                                                      : !value == (c->relation == RELATION_ZERO);
    if (!holds) return unmet(call, stage->data + c->text);
  }
  return FIT_EXACT;
}

static ferrule_status measure(const tensor_call *call, const stage *stage, int64_t *value) {
  step_runner runner = {.stage = stage, .wanted = UINT64_MAX, .threads = 1, .halo = call->halo};
  bound_stage *bound;
  TRY(stage_bind(stage, call->sizes, &bound));
  const view *result = &bound->ports[stage->header.inputs + stage->header.slots];
  if (result->rank || result->dtype != FERRULE_INT64) return fail_corrupt_stage();
  workspace_enter();
  fp_state host = fp_enter();
  ferrule_status status = ports_compute(call, &runner, bound, DIRECT_NONE, CUT_ROWS, 0);
  fp_leave(host);
  if (status == FERRULE_OK) memcpy(value, address_of(result->at), sizeof *value);
  workspace_leave();
  return report(call, status, runner.failure);
}

tensor_fit tensors_match(tensor_call *call) {
  int64_t measured[MAX_STAGES];
  call->output_count = 0;
  for (int64_t i = 0;; i++) {
    const stage *stage = &call->program->stages[i];
    tensor_fit fit = match_stage(call, stage, measured);
    if (fit != FIT_EXACT || stage == last_stage(call->program)) return fit;
    if ((call->failure = measure(call, stage, &measured[i])) != FERRULE_OK) return FIT_FAILED;
  }
}

void tensors_port_shape(const tensor_call *call, int64_t port, int64_t *shape) {
  const stage_port *spec = &last_stage(call->program)->ports[port];
  for (int32_t axis = 0; axis < spec->rank; axis++) shape[axis] = call->sizes[spec->shape[axis]];
}

/* ---- All rows at once ---- */

/* Whether the call may yet fail after its last step that values can make fail. */
static bool may_fail_late(const tensor_call *call, const stage *stage, const bound_stage *bound) {
  for (int32_t i = 0; i < call->output_count; i++) {
    const view *result = &bound->ports[port_of(stage, &call->outputs[i])];
    if (narrows(call->outputs[i].array, result->dtype)) return true;
  }
  return call->halo || stage->header.regions || stage->header.updates;
}

/* A runner that computes no result, but fails if this one would. The stage must fail early. */
static step_runner screening(const step_runner *runner) {
  step_runner screen = *runner;
  screen.screened = runner->wanted, screen.wanted = NO_RESULT;
  return screen;
}

/* Below this, copying the results takes less time than screening. */
enum { LEAST_SCREENED_COST = 1 << 15 };

static ferrule_status run_whole(const tensor_call *call, step_runner *runner) {
  const stage *stage = runner->stage;
  bound_stage *bound;
  TRY(stage_bind(stage, call->sizes, &bound));
  directness direct = may_fail_late(call, stage, bound) ? DIRECT_NONE : DIRECT_AFTER_CHECKS;
  if (direct != DIRECT_NONE && stage->header.may_fail == FAILS_EARLY &&
      call->sizes[stage->header.cost] > LEAST_SCREENED_COST) {
    step_runner screen = screening(runner);
    const ferrule_status status = ports_compute(call, &screen, bound, DIRECT_NONE, CUT_ROWS, 0);
    TRY(report(call, status, screen.failure));
    direct = DIRECT_ALL;
  }
  ferrule_status status = ports_compute(call, runner, bound, direct, CUT_ROWS, 0);
  TRY(report(call, status, runner->failure));
  for (int32_t i = 0; i < call->output_count; i++) {
    const int64_t port = port_of(stage, &call->outputs[i]);
    if (!narrows(call->outputs[i].array, bound->ports[port].dtype)) continue;
    ferrule_array result = port_as_array(stage, bound, port, call->reversed);
    TRY(check_result_fits(stage->kernels, call->name, i, &result));
  }
  const char *elsewhere = halo_finish(call->halo, false);
  if (elsewhere) return report(call, FERRULE_ERROR_MODEL, elsewhere);
  TRY(ports_reserve_updates(call, stage, bound));
  ports_store_updates(call, runner, bound);
  ports_deliver(call, runner, bound, CUT_ROWS, 0);
  return FERRULE_OK;
}

/* ---- A chunk of rows at a time ---- */

static division division_of(const tensor_call *call) {
  return divide_call(&last_stage(call->program)->header, call->sizes, call->threads);
}

bool tensors_write_early(const tensor_call *call) { return division_of(call).chunks > 1; }

typedef struct {
  const tensor_call *call;
  division plan;
  step_runner runner;
  _Atomic ferrule_status status;
  _Atomic(const char *) failure;
  atomic_bool is_failed_check;
} shared_chunks;

static ferrule_status bind_chunk(const shared_chunks *shared, int64_t chunk, bound_stage **bound) {
  const stage *stage = shared->runner.stage;
  const division *plan = &shared->plan;
  int64_t symbols[MAX_SYMBOLS];
  memcpy(symbols, shared->call->sizes, stage->header.symbols * sizeof *symbols);
  const int64_t left_out = plan->rows - least_of(plan->chunk, plan->rows - chunk * plan->chunk);
  symbols[stage->header.cuts[plan->cut].symbol] -= left_out;
  TRY(stage_bind(stage, symbols, bound));
  /* The ports must take these rows and nothing else, whatever the record says. */
  for (int64_t port = 0; port < port_count(stage); port++) {
    const view *inside = &(*bound)->ports[port];
    const stage_port *spec = &stage->ports[port];
    for (int32_t axis = 0; inside->at.base && axis < inside->rank; axis++) {
      const int64_t whole = shared->call->sizes[spec->shape[axis]];
      const bool is_cut = axis == spec->cut_axes[plan->cut];
      if (inside->shape[axis] != whole - (is_cut ? left_out : 0)) return fail_corrupt_stage();
    }
  }
  return FERRULE_OK;
}

/* All that could fail for want of memory does so here, before any output is written. */
static ferrule_status reserve_for_chunks(const shared_chunks *shared) {
  step_runner runner = shared->runner;
  for (int64_t chunk = 0; chunk < shared->plan.chunks; chunk += shared->plan.chunks - 1) {
    bound_stage *bound;
    TRY(bind_chunk(shared, chunk, &bound));
    if (!runner_prepare(&runner, bound)) return fail_memory();
  }
  return FERRULE_OK;
}

/* Updates depend on no row, so any chunk gives them. */
static ferrule_status bind_for_updates(shared_chunks *shared, bound_stage **bound) {
  TRY(bind_chunk(shared, 0, bound));
  if (!runner_prepare(&shared->runner, *bound)) return fail_memory();
  return ports_reserve_updates(shared->call, shared->runner.stage, *bound);
}

static void *join_chunks(void *context) {
  return reserve_for_chunks(context) == FERRULE_OK ? context : NULL;
}

static void work_on_chunks(void *context, void *own, int64_t first, int64_t end) {
  (void)own;
  shared_chunks *shared = context;
  step_runner runner = shared->runner;
  /* Two bands may compute the same cells. */
  const directness direct =
      shared->plan.cut == CUT_ROWS && !runner.screened ? DIRECT_ALL : DIRECT_NONE;
  for (int64_t chunk = first; chunk < end && shared->status == FERRULE_OK; chunk++) {
    bound_stage *bound;
    ferrule_status status = bind_chunk(shared, chunk, &bound);
    if (status == FERRULE_OK)
      status = ports_compute(shared->call, &runner, bound, direct, shared->plan.cut,
                             chunk * shared->plan.chunk);
    if (status == FERRULE_OK) {
      if (!runner.screened)
        ports_deliver(shared->call, &runner, bound, shared->plan.cut, chunk * shared->plan.chunk);
    } else {
      if (runner.failure) shared->failure = runner.failure;
      if (runner.is_failed_check) shared->is_failed_check = true;
      shared->status = status;
    }
  }
}

static void run_chunks(shared_chunks *shared) {
  shared->status = FERRULE_OK;
  pool_share(shared->plan.chunk_threads,
             &(pool_tasks){join_chunks, work_on_chunks, shared, shared->plan.chunks});
}

/* A NaN in another chunk may hide what a check such as `not x.max() > bound` has found. */
static bool passes_checks_as_a_whole(const tensor_call *call) {
  step_runner runner = {.stage = last_stage(call->program), .wanted = NO_RESULT, .threads = 1};
  bound_stage *bound;
  return stage_bind(runner.stage, call->sizes, &bound) == FERRULE_OK &&
         ports_compute(call, &runner, bound, DIRECT_NONE, CUT_ROWS, 0) == FERRULE_OK;
}

ferrule_status tensors_run(const tensor_call *call) {
  shared_chunks shared = {.call = call, .plan = division_of(call)};
  shared.runner = (step_runner){
      .stage = last_stage(call->program), .threads = shared.plan.step_threads, .halo = call->halo};
  for (int32_t i = 0; i < call->output_count; i++) {
    shared.runner.wanted |= UINT64_C(1) << least_of(call->outputs[i].port, 63);
  }
  if (shared.plan.chunks == 1) return run_whole(call, &shared.runner);
  TRY(reserve_for_chunks(&shared));
  bound_stage *bound;
  if (shared.runner.stage->header.updates) TRY(bind_for_updates(&shared, &bound));
  const step_runner whole = shared.runner;
  const bool screens = whole.stage->header.may_fail == FAILS_EARLY;
  if (screens) shared.runner = screening(&whole);
  run_chunks(&shared);
  if (shared.is_failed_check && passes_checks_as_a_whole(call)) {
    shared.runner.skips_checks = true;
    run_chunks(&shared);
  }
  if (screens && shared.status == FERRULE_OK) {
    shared.runner = whole, shared.runner.skips_checks = true;
    run_chunks(&shared);
  }
  if (shared.status == FERRULE_OK) return FERRULE_OK;
  if (shared.failure) return report(call, FERRULE_ERROR_MODEL, shared.failure);
  return shared.status == FERRULE_ERROR_MEMORY ? fail_memory() : fail_corrupt_stage();
}

ferrule_status tensors_finish(const tensor_call *call) {
  const stage *stage = last_stage(call->program);
  if (!stage->header.updates || !tensors_write_early(call)) return FERRULE_OK;
  shared_chunks shared = {
      .call = call,
      .plan = division_of(call),
      .runner = {.stage = stage, .wanted = NO_RESULT, .threads = 1, .skips_checks = true}};
  bound_stage *bound;
  TRY(bind_for_updates(&shared, &bound));
  const ferrule_status status =
      ports_compute(call, &shared.runner, bound, DIRECT_NONE, shared.plan.cut, 0);
  if (status == FERRULE_OK) ports_store_updates(call, &shared.runner, bound);
  return report(call, status, shared.runner.failure);
}
