#include "ports.h"

#include "base/array.h"
#include "base/error.h"
#include "overlap.h"

/* Copies the rows from `first` on that `inside` holds, to or from an array. */
static void exchange(const step_runner *runner, const view *inside, const ferrule_array *array,
                     bool reversed, int64_t row_axis, int64_t first, bool is_output) {
  if (!inside->at.base) return;
  char *data = array->data;
  view outside;
  outside.at = (place){&data, 0};
  outside.dtype = array->dtype;
  outside.rank = inside->rank;
  for (int32_t axis = 0; axis < inside->rank; axis++) {
    outside.shape[axis] = inside->shape[axis];
    outside.strides[axis] = array->strides[own_axis(array, reversed, axis)];
  }
  if (row_axis >= 0) outside.at.offset = first * outside.strides[row_axis];
  run_move(runner, is_output ? &outside : inside, is_output ? inside : &outside, is_output);
}

static char **base_of(bound_stage *bound, int64_t port) {
  return bound->bases + (bound->ports[port].at.base - bound->bases);
}

static void end_loan(bound_stage *bound, int64_t port) {
  if (!bound->loans[port].is_possible) return;
  *base_of(bound, port) = bound->arena + bound->starts[base_of(bound, port) - bound->bases];
}

/* The caller's rows from `first` on, if they can stand in for the port's buffer. Otherwise NULL. */
static char *rows_alike(const bound_stage *bound, int64_t port, const ferrule_array *array,
                        bool reversed, int64_t row_axis, int64_t first) {
  if (!bound->loans[port].is_possible) return NULL;
  const view *inside = &bound->ports[port];
  char *start = array->data;
  if (row_axis >= 0) start += first * array->strides[own_axis(array, reversed, row_axis)];
  bool is_alike = array->dtype == inside->dtype && (uintptr_t)start % dtype_size(array->dtype) == 0;
  for (int32_t axis = 0; axis < inside->rank; axis++) {
    is_alike &= inside->shape[axis] == 1 ||
                inside->strides[axis] == array->strides[own_axis(array, reversed, axis)];
  }
  return is_alike ? start : NULL;
}

/* Whether an output may share memory with the array, leaving out output number `but_for`. */
static bool meets_an_output(const tensor_call *call, const ferrule_array *array, int32_t but_for) {
  const address_range own = range_of(array);
  for (int32_t i = 0; i < call->output_count; i++) {
    if (i != but_for && ranges_meet(own, range_of(call->outputs[i].array))) return true;
  }
  return false;
}

static bool meets_an_input(const tensor_call *call, const stage *stage, const bound_stage *bound,
                           const ferrule_array *array) {
  const address_range own = range_of(array);
  for (int64_t i = 0; i < stage->header.inputs; i++) {
    if (bound->ports[i].at.base && ranges_meet(own, range_of(call->inputs[i]))) return true;
  }
  return false;
}

/* A smaller result is copied in less time than it takes to rule out overlaps among many arrays. */
enum { LEAST_ELEMENTS_AN_ARRAY = 16 };

static void borrow_outputs(const tensor_call *call, const stage *stage, bound_stage *bound,
                           directness direct, int cut, int64_t first) {
  const int64_t results = stage->header.inputs + stage->header.slots;
  const int64_t least = LEAST_ELEMENTS_AN_ARRAY * (stage->header.inputs + call->output_count);
  for (int64_t port = results; port < port_count(stage); port++) end_loan(bound, port);
  for (int32_t i = 0; direct != DIRECT_NONE && i < call->output_count; i++) {
    const int64_t port = port_of(stage, &call->outputs[i]);
    const ferrule_array *array = call->outputs[i].array;
    if (array_elements(array) < least ||
        (direct != DIRECT_ALL && bound->loans[port].precedes_failure))
      continue;
    char *rows =
        rows_alike(bound, port, array, call->reversed, stage->ports[port].cut_axes[cut], first);
    if (rows && !meets_an_output(call, array, i) && !meets_an_input(call, stage, bound, array)) {
      *base_of(bound, port) = rows;
    }
  }
}

static bool borrow_input(const tensor_call *call, const stage *stage, bound_stage *bound,
                         int64_t port, int cut, int64_t first) {
  const ferrule_array *array = call->inputs[port];
  end_loan(bound, port);
  char *rows =
      rows_alike(bound, port, array, call->reversed, stage->ports[port].cut_axes[cut], first);
  if (!rows || (bound->loans[port].is_in_result && meets_an_output(call, array, -1))) return false;
  *base_of(bound, port) = rows;
  return true;
}

ferrule_array port_as_array(const stage *stage, const bound_stage *bound, int64_t port,
                            bool reversed) {
  const view *of = &bound->ports[port];
  ferrule_array array = {.data = address_of(of->at),
                         .key = stage->data + stage->ports[port].key,
                         .dtype = stage->ports[port].dtype,
                         .rank = of->rank};
  for (int32_t axis = 0; axis < of->rank; axis++) {
    array.shape[own_axis(&array, reversed, axis)] = of->shape[axis];
    array.strides[own_axis(&array, reversed, axis)] = of->strides[axis];
  }
  return array;
}

static bool serves(const stage *stage, const bound_stage *bound, int64_t port, uint64_t results) {
  char *const *base = bound->ports[port].at.base;
  return base && stage->buffers[base - bound->bases].need & results;
}

ferrule_status ports_compute(const tensor_call *call, step_runner *runner, bound_stage *bound,
                             directness direct, int cut, int64_t first) {
  const stage *stage = runner->stage;
  if (!runner_prepare(runner, bound)) return fail_memory();
  borrow_outputs(call, stage, bound, direct, cut, first);
  bound->first_row = cut == CUT_ROWS ? first : 0;
  for (int64_t port = 0; port < stage->header.inputs + stage->header.slots; port++) {
    const ferrule_array *array = given(call, stage, port);
    const bool is_input = port < stage->header.inputs, reversed = call->reversed && is_input;
    const int64_t row_axis = stage->ports[port].cut_axes[cut];
    if (runner->wanted == NO_RESULT && !serves(stage, bound, port, NO_RESULT)) continue;
    if (is_input && borrow_input(call, stage, bound, port, cut, first)) continue;
    exchange(runner, &bound->ports[port], array, reversed, row_axis, first, false);
  }
  return run_steps(runner, bound->steps, bound->steps + stage->header.steps);
}

void ports_deliver(const tensor_call *call, const step_runner *runner, const bound_stage *bound,
                   int cut, int64_t first) {
  const stage *stage = runner->stage;
  for (const tensor_argument *output = call->outputs; output < call->outputs + call->output_count;
       output++) {
    const int64_t port = port_of(stage, output), row_axis = stage->ports[port].cut_axes[cut];
    const char *rows = rows_alike(bound, port, output->array, call->reversed, row_axis, first);
    if (rows && rows == address_of(bound->ports[port].at) && bound->loans[port].has_plain_nans)
      continue;
    exchange(runner, &bound->ports[port], output->array, call->reversed, row_axis, first, true);
  }
}

ferrule_status ports_reserve_updates(const tensor_call *call, const stage *stage,
                                     const bound_stage *bound) {
  for (int64_t port = port_count(stage) - stage->header.updates; port < port_count(stage); port++) {
    ferrule_array update = port_as_array(stage, bound, port, false);
    TRY(call->state ? state_reserve(call->state, &update) : fail_null("state"));
  }
  return FERRULE_OK;
}

void ports_store_updates(const tensor_call *call, const step_runner *runner,
                         const bound_stage *bound) {
  const stage *stage = runner->stage;
  for (int64_t port = port_count(stage) - stage->header.updates; port < port_count(stage); port++) {
    ferrule_array update = port_as_array(stage, bound, port, false);
    exchange(runner, &bound->ports[port], state_replace(call->state, &update), false, -1, 0, true);
  }
}
