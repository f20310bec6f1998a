/* The short way for a call with one row, where the general way would cost more than the network. */
#pragma once

#include <string.h>

#include "base/array.h"
#include "fpguard.h"
#include "plan.h"
#include "workspace.h"

/* Whether `array` is a valid descriptor of exactly one row of a port that has at most one axis
 * longer than 1. If so, gives that axis. */
static inline bool is_single_row(const native_plan *plan, const plan_port *port,
                                 const ferrule_array *array, bool reversed, sheet *line) {
  const int32_t rank = port->rank;
  if (array->rank != rank || array->device_type != FERRULE_CPU || !array->data) return false;
  if (array->dtype != (int32_t)port->dtype &&
      (!is_real(array->dtype) || port->flags & PORT_EXACT_KIND)) {
    return false;
  }
  if (array_has_key(array) ? strcmp(array->key, port_key(plan, port)) != 0
                           : port->flags & PORT_NEEDS_KEY) {
    return false;
  }
  *line = (sheet){.data = array->data, .count = 1};
  for (int32_t i = 0; i < rank; i++) {
    int32_t axis = reversed ? rank - 1 - i : i;
    if (array->shape[axis] != port->axes[i].extent) return false;
    if (array->shape[axis] > 1) {
      line->count = array->shape[axis];
      line->stride = array->strides[axis];
    }
  }
  return true;
}

/* Runs a call whose arrays each hold one row and come in the ports' order. For any other call,
 * right or wrong, it writes nothing and returns false. */
static inline bool forward_single_row(const native_plan *plan, bool reversed,
                                      const ferrule_array *inputs, const ferrule_array *outputs) {
  const int32_t input_count = plan->spec.input_count, output_count = plan->result_count;
  sheet read[SHORT_WAY_PORTS], written[SHORT_WAY_PORTS];
  for (int32_t i = 0; i < input_count; i++) {
    if (!is_single_row(plan, &plan->inputs[i], &inputs[i], reversed, &read[i])) return false;
  }
  for (int32_t i = 0; i < output_count; i++) {
    const plan_port *port = &plan->results[i];
    if (!is_single_row(plan, port, &outputs[i], reversed, &written[i])) return false;
    if (real_size(outputs[i].dtype) < real_size(port->dtype)) return false;
  }
  char *scratch = workspace_buffer(&thread_workspace, BUFFER_ROW, scratch_bytes(plan, 1));
  if (!scratch) return false;

  const row_kernels *const *kernels = plan->kernels->rows;
  fp_state host = fp_enter();
  for (int32_t i = 0; i < input_count; i++) {
    const plan_port *port = &plan->inputs[i];
    int own = kind_of(port->dtype), given = kind_of(inputs[i].dtype);
    if (given > own &&
        plan->kernels->of_kind[given]->overflows(read[i].data, read[i].count, read[i].stride)) {
      fp_leave(host);
      return false;
    }
    kernels[own]->load[given].line(scratch + port->offset, read[i].data, read[i].count,
                                   read[i].stride);
  }
  run_steps_on_rows(plan, &(frame){plan->forms, scratch, plan->row_bytes, 1});
  for (int32_t i = 0; i < output_count; i++) {
    const plan_port *port = &plan->results[i];
    kernels[kind_of(port->dtype)]->store[kind_of(outputs[i].dtype)].line(
        scratch + port->offset, written[i].data, written[i].count, written[i].stride);
  }
  fp_leave(host);
  return true;
}
