/* Finds the plan of a program that takes a call's inputs. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/bad_values.h"
#include "base/error.h"
#include "call.h"
#include "stand_ins.h"

static const miss MATCHED = {.kind = MISS_NONE};

ferrule_status validate_inputs(const ferrule_array *inputs, int32_t input_count,
                               int32_t output_count) {
  if (input_count < 0 || output_count < 0) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "The counts of inputs and outputs are %d and %d, but must not be negative.",
                input_count, output_count);
  }
  if (input_count && !inputs) return fail_null("inputs");
  for (int32_t i = 0; i < input_count; i++) TRY(array_validate(&inputs[i], "input", i));
  return FERRULE_OK;
}

static bool begin_call(call *call, const native_plan *plan, const native_settings *settings,
                       int32_t output_count) {
  call->plan = plan;
  call->reversed = settings->reversed;
  const size_t ports = (size_t)plan->spec.input_count + output_count + 1;
  const size_t port_bytes = sizeof(binding) + sizeof(void *) + sizeof(tensor_argument);
  call->bindings =
      workspace_buffer(&thread_workspace, BUFFER_BINDINGS, ports * port_bytes + plan->sizes_bytes);
  if (!call->bindings) return false;
  tensor_call *tensors = &call->tensors;
  tensors->name = settings->name;
  tensors->halo = settings->halo;
  tensors->threads = settings->threads;
  tensors->inputs = (const ferrule_array **)(call->bindings + ports);
  tensors->outputs = (tensor_argument *)(tensors->inputs + ports);
  tensors->sizes = (int64_t *)(tensors->outputs + ports);
  return true;
}

/* Gives each port its input: those with keys first, and then the others in order. */
static miss assign_inputs(call *call, const ferrule_array *inputs, int32_t count) {
  const plan_variant *spec = &call->plan->spec;
  const plan_port *ports = call->plan->inputs;
  binding *slots = call->bindings;
  for (uint32_t p = 0; p < spec->input_count; p++) slots[p].array = NULL;

  for (const ferrule_array *input = inputs; input < inputs + count; input++) {
    if (!array_has_key(input)) continue;
    uint32_t p = 0;
    while (p < spec->input_count && strcmp(input->key, port_key(call->plan, &ports[p])) != 0) p++;
    if (p == spec->input_count) {
      if (spec->flags & VARIANT_IGNORES_KEYS && !is_halo_key(input->key)) continue;
      return (miss){MISS_UNKNOWN_KEY, input, NULL};
    }
    if (slots[p].array) return (miss){MISS_REPEATED_KEY, input, &ports[p]};
    slots[p].array = input;
  }
  uint32_t next = 0;
  for (const ferrule_array *input = inputs; input < inputs + count; input++) {
    if (array_has_key(input)) continue;
    while (next < spec->input_count && slots[next].array) next++;
    if (next == spec->input_count || ports[next].flags & PORT_NEEDS_KEY) {
      return (miss){MISS_TOO_MANY, input, next < spec->input_count ? &ports[next] : NULL};
    }
    slots[next].array = input;
  }
  const ferrule_array *in_order = inputs;
  for (uint32_t p = 0; p < spec->input_count; p++) {
    const ferrule_array *input = slots[p].array;
    bool is_needed = !(ports[p].flags & PORT_ABSENT);
    if (!input && is_needed) return (miss){MISS_LACKING, NULL, &ports[p]};
    if (input && (!is_needed || (spec->flags & VARIANT_ORDERED && input != in_order++))) {
      return (miss){MISS_OPTIONAL, input, &ports[p]};
    }
  }
  return MATCHED;
}

static miss_kind match_shape(call *call, const plan_port *port, const ferrule_array *input) {
  if (input->rank != (int32_t)port->rank) return MISS_RANK;
  miss_kind kind = MISS_NONE;
  for (int32_t i = 0; i < input->rank; i++) {
    plan_axis axis = port->axes[i];
    int64_t extent = input->shape[caller_axis(call, input, i)];
    if (axis.batch_axes) {
      if (call->plan->tensors) continue;
      int64_t *known = &call->batch[__builtin_ctz(axis.batch_axes)];
      if (*known < 0) *known = extent;
      if (*known != extent) kind = MISS_BATCH_DIFFERS;
    } else if (extent != axis.extent && !(port->flags & PORT_JOINED && i == input->rank - 1)) {
      return MISS_SHAPE;
    }
  }
  return kind;
}

/* Lays joined inputs side by side. Together they must fill their port's last axis. */
static bool place_joined(const call *call, binding *member) {
  const plan_port *port = member->port;
  int64_t room = port->axes[port->rank - 1].extent;
  for (const binding *other = call->bindings; other < call->bindings + call->input_count; other++) {
    if (!(other->port->flags & PORT_JOINED) || other->port->offset != port->offset) continue;
    int64_t width = other->array->shape[caller_axis(call, other->array, other->array->rank - 1)];
    if (width > room) return false;
    room -= width;
    if (other->port->place < port->place) member->offset += width * real_size(port->dtype);
  }
  return room == 0;
}

static bool match_batch(call *call) {
  const plan_variant *spec = &call->plan->spec;
  call->rows = 1;
  for (int32_t i = 0; i < call->batch_rank; i++) {
    int64_t extent = call->batch[i];
    if (extent < spec->least_batch || (extent == 1 && spec->flags & VARIANT_SKIPS_ONE) ||
        (extent > spec->most_batch && spec->most_batch != UINT32_MAX) ||
        __builtin_mul_overflow(call->rows, extent, &call->rows)) {
      return false;
    }
  }
  return call->rows < INT64_MAX / MAX_ROW_BYTES;
}

static bool takes_dtype(const plan_port *port, int32_t dtype) {
  if (dtype == dtype_of_port(port)) return true;
  if (port->flags & PORT_EXACT_KIND) return false;
  if (port->flags & PORT_NEEDS_32_BITS) return dtype == FERRULE_INT32 && !is_real(port->dtype);
  return is_real(port->dtype) ? dtype_is_real(dtype)
                              : dtype_is_integer(port->dtype) && dtype_is_integer(dtype);
}

static ferrule_status check_halves_fit(const call *call, const native_settings *settings,
                                       const ferrule_array *inputs) {
  for (const binding *bound = call->bindings; bound < call->bindings + call->input_count; bound++) {
    const int32_t index = bound->array - inputs;
    shape_text place;
    if (bound->port->flags & PORT_REAL16 &&
        given_dtype(settings, inputs, index) != FERRULE_REAL16 &&
        overflows_real16(bound->array, &place)) {
      return fail(FERRULE_ERROR_DTYPE,
                  "%s: input %d has a value %s that overflows the model's real16, whose limit is "
                  "65504. Scale the input, or save the model in a wider kind.",
                  settings->name, index + 1, place.text);
    }
  }
  return FERRULE_OK;
}

static miss match_tensors(call *call) {
  tensor_call *tensors = &call->tensors;
  tensors->program = call->plan->tensors;
  tensors->reversed = call->reversed;
  tensors->state = call->plan->state;
  for (int32_t i = 0; i < call->input_count; i++) tensors->inputs[i] = call->bindings[i].array;
  call->rows = 1;
  const tensor_fit fit = tensors_match(tensors);
  if (fit == FIT_WRONG_SHAPE) {
    const binding *bound = &call->bindings[tensors->misfit_port];
    return (miss){MISS_SIZES_DIFFER, bound->array, bound->port};
  }
  return (miss){.kind = fit == FIT_EXACT   ? MISS_NONE
                        : fit == FIT_UNMET ? MISS_CONDITION
                                           : MISS_FAILED};
}

miss match_plan(call *call, const native_plan *plan, const native_settings *settings,
                const ferrule_array *inputs, int32_t count, int32_t output_count) {
  if (!begin_call(call, plan, settings, output_count)) {
    call->tensors.failure = fail_memory();
    return (miss){.kind = MISS_FAILED};
  }
  call->batch_rank = plan->spec.batch_rank;
  call->input_count = 0;
  for (int32_t i = 0; i < call->batch_rank; i++) call->batch[i] = -1;
  miss assigned = assign_inputs(call, inputs, count);
  if (assigned.kind != MISS_NONE) return assigned;

  bool joins = false, has_halves = false;
  for (uint32_t p = 0; p < plan->spec.input_count; p++) {
    const plan_port *port = &plan->inputs[p];
    const ferrule_array *input = call->bindings[p].array;
    if (port->flags & (PORT_FALSE | PORT_TRUE) && input &&
        array_truth(input) != !!(port->flags & PORT_TRUE)) {
      return (miss){MISS_FLAG, input, port};
    }
    if (port->flags & (PORT_ABSENT | PORT_UNREAD)) continue;
    if (input->device_type != FERRULE_CPU) return (miss){MISS_DEVICE, input, port};
    if (!takes_dtype(port, given_dtype(settings, inputs, input - inputs)))
      return (miss){MISS_DTYPE, input, port};
    miss_kind kind = match_shape(call, port, input);
    if (kind != MISS_NONE) return (miss){kind, input, port};
    joins |= port->flags & PORT_JOINED;
    has_halves |= port->flags & PORT_REAL16;
    binding *bound = &call->bindings[call->input_count++];
    bound->port = port;
    bound->array = input;
    bound->offset = port->offset;
  }
  for (int32_t i = 0; joins && i < call->input_count; i++) {
    binding *bound = &call->bindings[i];
    if (bound->port->flags & PORT_JOINED && !place_joined(call, bound)) {
      return (miss){MISS_JOINED_WIDTH, bound->array, bound->port};
    }
  }
  if (has_halves && (call->tensors.failure = check_halves_fit(call, settings, inputs)))
    return (miss){.kind = MISS_FAILED};
  if (plan->tensors) return match_tensors(call);
  return match_batch(call) ? MATCHED : (miss){MISS_BATCH_RANGE, NULL, NULL};
}

ferrule_status match_program(call *call, const native_plan *first, const native_settings *settings,
                             const ferrule_array *inputs, int32_t input_count,
                             int32_t output_count) {
  TRY(validate_inputs(inputs, input_count, output_count));
  for (const native_plan *plan = first; plan; plan = plan->next) {
    TRY(take_turn(plan));
    const miss_kind kind = match_plan(call, plan, settings, inputs, input_count, output_count).kind;
    if (kind == MISS_NONE) return FERRULE_OK;
    end_turn(plan, FERRULE_OK);
    if (kind == MISS_FAILED) return call->tensors.failure;
  }
  return NATIVE_NOT_COVERED;
}

void result_shape(const call *call, const plan_port *port, int64_t *shape) {
  if (call->plan->tensors) {
    const stage_header *header = &last_stage(call->plan->tensors)->header;
    const int64_t number = header->inputs + header->slots + (port - call->plan->results);
    tensors_port_shape(&call->tensors, number, shape);
    return;
  }
  for (uint32_t i = 0; i < port->rank; i++) {
    uint64_t extent = port->axes[i].extent;
    for (uint32_t rest = port->axes[i].batch_axes; rest; rest &= rest - 1) {
      extent *= call->batch[__builtin_ctz(rest)];
    }
    shape[i] = extent;
  }
}

static ferrule_status describe(call *call, const ferrule_array *inputs, int32_t input_count,
                               native_description *found) {
  const native_plan *plan = call->plan;
  ferrule_array *results =
      calloc(1, plan->result_count * sizeof *results + input_count * sizeof(char *));
  if (!results) return fail_memory();
  *found = (native_description){plan, results, plan->result_count,
                                (const char **)(results + plan->result_count)};
  for (int32_t i = 0; i < plan->result_count; i++) {
    const plan_port *port = &plan->results[i];
    results[i] = (ferrule_array){
        .key = port_key(plan, port), .dtype = dtype_of_port(port), .rank = port->rank};
    result_shape(call, port, results[i].shape);
  }
  for (const binding *bound = call->bindings; bound < call->bindings + call->input_count; bound++) {
    found->input_keys[bound->array - inputs] = port_key(plan, bound->port);
  }
  return FERRULE_OK;
}

ferrule_status native_describe(const native_plan *first, const native_settings *settings,
                               const ferrule_array *inputs, int32_t input_count,
                               native_description *found) {
  TRY(validate_inputs(inputs, input_count, 0));
  wide_inputs wide;
  TRY(widen_inputs(settings, inputs, input_count, &wide));
  call call;
  ferrule_status status = match_program(&call, first, &wide.settings, wide.inputs, input_count, 0);
  if (status == FERRULE_OK)
    status = end_turn(call.plan, describe(&call, wide.inputs, input_count, found));
  free(wide.memory);
  return status;
}
