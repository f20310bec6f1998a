/* Finds the variant of a plan that takes a call's inputs. */
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "call.h"

static const miss MATCHED = {.kind = MISS_NONE};

ferrule_status begin_call(call *call, workspace *space, const native_plan *plan, bool reversed,
                          const ferrule_array *inputs, int32_t input_count, int32_t output_count) {
  if (input_count < 0 || output_count < 0) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "The counts of inputs and outputs are %d and %d, but must not be negative.",
                input_count, output_count);
  }
  if (input_count && !inputs) return fail_null("inputs");
  for (int32_t i = 0; i < input_count; i++) TRY(array_validate(&inputs[i], "input", i));
  call->plan = plan;
  call->reversed = reversed;
  const size_t ports = (size_t)plan->most_ports + output_count;
  const size_t port_bytes = sizeof(binding) + sizeof(void *) + sizeof(tensor_argument);
  call->bindings = workspace_buffer(space, BUFFER_BINDINGS, ports * port_bytes + plan->sizes_bytes);
  if (!call->bindings) return fail_memory();
  tensor_call *tensors = &call->tensors;
  tensors->name = "The model";
  tensors->inputs = (const ferrule_array **)(call->bindings + ports);
  tensors->outputs = (tensor_argument *)(tensors->inputs + ports);
  tensors->sizes = (int64_t *)(tensors->outputs + ports);
  return FERRULE_OK;
}

/* Gives each port its input: those with keys first, and then the others in order. */
static miss assign_inputs(call *call, const ferrule_array *inputs, int32_t count) {
  const plan_variant *spec = &call->variant->spec;
  const plan_port *ports = call->variant->inputs;
  binding *slots = call->bindings;
  for (uint32_t p = 0; p < spec->input_count; p++) slots[p].array = NULL;

  for (const ferrule_array *input = inputs; input < inputs + count; input++) {
    if (!array_has_key(input)) continue;
    uint32_t p = 0;
    while (p < spec->input_count && strcmp(input->key, port_key(call->plan, &ports[p])) != 0) p++;
    if (p == spec->input_count) {
      if (spec->flags & VARIANT_IGNORES_KEYS) continue;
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
      if (call->variant->tensors) continue;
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
  const plan_variant *spec = &call->variant->spec;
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

static bool is_integer(int64_t dtype) { return dtype >= FERRULE_INT8 && dtype <= FERRULE_UINT8; }

static bool takes_dtype(const plan_port *port, int32_t dtype) {
  if (dtype == (int32_t)port->dtype) return true;
  if (port->flags & PORT_EXACT_KIND) return false;
  if (port->flags & PORT_NEEDS_32_BITS) return dtype == FERRULE_INT32;
  return is_real(port->dtype) ? is_real(dtype) : is_integer(port->dtype) && is_integer(dtype);
}

static miss match_tensors(call *call) {
  tensor_call *tensors = &call->tensors;
  tensors->program = call->variant->tensors;
  tensors->reversed = call->reversed;
  /* The model may have changed while this call waited for its turn. */
  native_state *state = call->plan->has_state ? call->plan->state : NULL;
  tensors->state = state && state->generation == call->plan->generation ? state : NULL;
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

miss match_variant(call *call, const variant *variant, const ferrule_array *inputs, int32_t count) {
  call->variant = variant;
  call->batch_rank = variant->spec.batch_rank;
  call->input_count = 0;
  for (int32_t i = 0; i < call->batch_rank; i++) call->batch[i] = -1;
  miss assigned = assign_inputs(call, inputs, count);
  if (assigned.kind != MISS_NONE) return assigned;

  bool joins = false;
  for (uint32_t p = 0; p < variant->spec.input_count; p++) {
    const plan_port *port = &variant->inputs[p];
    const ferrule_array *input = call->bindings[p].array;
    if (port->flags & (PORT_ABSENT | PORT_UNREAD)) continue;
    if (input->device_type != FERRULE_CPU) return (miss){MISS_DEVICE, input, port};
    if (!takes_dtype(port, input->dtype)) return (miss){MISS_DTYPE, input, port};
    miss_kind kind = match_shape(call, port, input);
    if (kind != MISS_NONE) return (miss){kind, input, port};
    joins |= port->flags & PORT_JOINED;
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
  if (variant->tensors) return match_tensors(call);
  return match_batch(call) ? MATCHED : (miss){MISS_BATCH_RANGE, NULL, NULL};
}

ferrule_status match_inputs(call *call, const ferrule_array *inputs, int32_t count) {
  for (int32_t i = 0; i < call->plan->variant_count; i++) {
    miss_kind kind = match_variant(call, &call->plan->variants[i], inputs, count).kind;
    if (kind == MISS_NONE) return FERRULE_OK;
    if (kind == MISS_FAILED) return call->tensors.failure;
  }
  return NATIVE_NOT_COVERED;
}

void result_shape(const call *call, const plan_port *port, int64_t *shape) {
  if (call->variant->tensors) {
    const stage_header *header = &last_stage(call->variant->tensors)->header;
    const int64_t number = header->inputs + header->slots + (port - call->variant->results);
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

static ferrule_status describe_results(const native_plan *plan, const ferrule_array *inputs,
                                       int32_t input_count, ferrule_array *results) {
  call call;
  TRY(begin_call(&call, &thread_workspace, plan, false, inputs, input_count, 0));
  TRY(match_inputs(&call, inputs, input_count));
  for (int32_t i = 0; i < plan->result_count; i++) {
    const plan_port *port = &call.variant->results[i];
    results[i].key = port_key(plan, port);
    results[i].dtype = port->dtype;
    results[i].rank = port->rank;
    result_shape(&call, port, results[i].shape);
  }
  return FERRULE_OK;
}

ferrule_status native_describe_results(const native_plan *plan, const ferrule_array *inputs,
                                       int32_t input_count, ferrule_array *results) {
  take_turn(plan);
  return end_turn(plan, describe_results(plan, inputs, input_count, results));
}
