/* A forward call: binds the outputs, and keeps them unchanged unless the call succeeds. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/bad_values.h"
#include "base/error.h"
#include "base/for_python.h"
#include "base/profile.h"
#include "call.h"
#include "fpguard.h"
#include "narrowing.h"
#include "overlap.h"
#include "rows/single.h"
#include "stand_ins.h"

static ferrule_status refuse_outputs(const call *call, const char *name, const char *key,
                                     int32_t count) {
  char keys[512] = "";
  for (int32_t i = 0; i < call->plan->result_count; i++) {
    list_key(keys, sizeof keys, call->plan, &call->plan->results[i]);
  }
  if (key) {
    return fail(FERRULE_ERROR_KEY, "%s: an output has the key \"%s\", but the model returns %s.",
                name, key, keys);
  }
  return fail(FERRULE_ERROR_ARGUMENT,
              "%s: the call has %d outputs, but the model returns %d: %s. Pass them all in order, "
              "or give every output a key.",
              name, count, call->plan->result_count, keys);
}

static ferrule_status bind_outputs(call *call, const char *name, const ferrule_array *outputs,
                                   int32_t count) {
  const plan_port *results = call->plan->results, *end = results + call->plan->result_count;
  if (!count) return refuse_outputs(call, name, NULL, count);
  if (!outputs) return fail_null("outputs");
  for (int32_t i = 0; i < count; i++) {
    const ferrule_array *output = &outputs[i];
    const plan_port *port = results;
    TRY(array_validate(output, "output", i));
    if (output->device_type != FERRULE_CPU) return NATIVE_NOT_COVERED;
    if (array_has_key(output)) {
      while (port < end && strcmp(output->key, port_key(call->plan, port)) != 0) port++;
      if (port == end) return refuse_outputs(call, name, output->key, count);
    } else {
      if (count != call->plan->result_count) return refuse_outputs(call, name, NULL, count);
      port += i;
    }
    int64_t shape[FERRULE_MAX_RANK];
    result_shape(call, port, shape);
    TRY(array_check_output(name, call->reversed, i, output, port->dtype, port->rank, shape));
    binding *bound = &call->bindings[call->input_count + i];
    bound->port = port;
    bound->array = output;
    bound->offset = port->offset;
  }
  call->output_count = count;
  return FERRULE_OK;
}

static ferrule_status check_inputs_fit(const call *call, const char *name,
                                       const ferrule_array *inputs) {
  for (const binding *bound = call->bindings; bound < call->bindings + call->input_count; bound++) {
    if (bound->array->dtype == FERRULE_REAL64 && bound->port->dtype == FERRULE_REAL32 &&
        overflows_real32(call->plan->kernels, bound->array)) {
      return fail(
          FERRULE_ERROR_DTYPE,
          "%s: input %d has a real64 value %s that overflows the model's real32, whose limit "
          "is 3.4e38. Scale the input, or save the model in float64.",
          name, (int)(bound->array - inputs) + 1, place_of_overflow(bound->array).text);
    }
  }
  return FERRULE_OK;
}

static ferrule_status run_plan(call *call, workspace *space, int32_t threads) {
  if (!call->plan->tensors) return execute(call, space, threads);
  for (int32_t i = 0; i < call->output_count; i++) {
    const binding *bound = &call->bindings[call->input_count + i];
    call->tensors.outputs[i] = (tensor_argument){bound->array, bound->port - call->plan->results};
  }
  call->tensors.output_count = call->output_count;
  return tensors_run(&call->tensors);
}

static ferrule_status finish_plan(const call *call) {
  return call->plan->tensors ? tensors_finish(&call->tensors) : FERRULE_OK;
}

static ferrule_status execute_in_place(call *call, workspace *space, int32_t threads) {
  TRY(run_plan(call, space, threads));
  return finish_plan(call);
}

/* ---- Outputs that cannot be written block by block ---- */

/* A later block may fail or overflow, or read what an earlier block would have overwritten. */
static bool needs_staging(const call *call) {
  const tensor_program *tensors = call->plan->tensors;
  if (tensors && !tensors_write_early(&call->tensors)) return false;
  if (tensors && last_stage(tensors)->header.may_fail == FAILS_ANYWHERE) return true;
  const binding *outputs = call->bindings + call->input_count;
  for (const binding *output = outputs; output < outputs + call->output_count; output++) {
    if (narrows(output->array, output->port->dtype)) return true;
    if (!tensors && call->rows == 1) continue;
    const address_range written = range_of(output->array);
    for (const binding *input = call->bindings; input < outputs; input++) {
      if (ranges_meet(written, range_of(input->array))) return true;
    }
  }
  return false;
}

static size_t staged_bytes(const ferrule_array *output) {
  return array_elements(output) * sizeof(double);
}

static bool is_column_major(const ferrule_array *array) {
  return array->rank > 1 && llabs(array->strides[0]) < llabs(array->strides[array->rank - 1]);
}

static ferrule_array flipped(const ferrule_array *array) {
  ferrule_array result = *array;
  for (int32_t i = 0; i < array->rank; i++) {
    result.shape[i] = array->shape[array->rank - 1 - i];
    result.strides[i] = array->strides[array->rank - 1 - i];
  }
  return result;
}

/* A contiguous array like `output`, with its axes in the same order in memory. */
static ferrule_array stand_in_for(const ferrule_array *output, void *data, int32_t dtype) {
  ferrule_array result = is_column_major(output) ? flipped(output) : *output;
  result.data = data;
  result.dtype = dtype;
  array_set_contiguous(&result);
  return is_column_major(output) ? flipped(&result) : result;
}

/* Narrows the stand-in where it lies, if it must, and copies it in the order of memory. */
static void deliver(const ferrule_array *output, const ferrule_array *stand_in) {
  int64_t elements = array_elements(output);
  for (int64_t i = 0; stand_in->dtype != output->dtype && i < elements; i++) {
    float narrow = (float)((const double *)stand_in->data)[i];
    memcpy((char *)stand_in->data + i * sizeof narrow, &narrow, sizeof narrow);
  }
  ferrule_array target = is_column_major(output) ? flipped(output) : *output, source = target;
  source.data = stand_in->data;
  array_set_contiguous(&source);
  array_copy(&target, &source);
  if (profiling()) ferrule_internal_profile_copied(elements * dtype_size(output->dtype));
}

static ferrule_status execute_staged(call *call, workspace *space, const native_settings *settings,
                                     const ferrule_array *outputs) {
  const int32_t count = call->output_count;
  binding *bound = call->bindings + call->input_count;
  size_t size = count * sizeof(ferrule_array);
  for (int32_t i = 0; i < count; i++) {
    if (__builtin_add_overflow(size, staged_bytes(&outputs[i]), &size)) return fail_memory();
  }
  ferrule_array *stand_ins = workspace_buffer(space, BUFFER_STAGING, size);
  if (!stand_ins) return fail_memory();
  char *free_space = (char *)(stand_ins + count);
  for (int32_t i = 0; i < count; i++) {
    int32_t dtype = narrows(&outputs[i], bound[i].port->dtype) ? FERRULE_REAL64 : outputs[i].dtype;
    stand_ins[i] = stand_in_for(&outputs[i], free_space, dtype);
    bound[i].array = &stand_ins[i];
    free_space += staged_bytes(&outputs[i]);
  }
  TRY(run_plan(call, space, settings->threads));

  for (int32_t i = 0; i < count; i++) {
    if (narrows(&outputs[i], bound[i].port->dtype)) {
      TRY(check_result_fits(call->plan->kernels, settings->name, i, &stand_ins[i]));
    }
  }
  TRY(finish_plan(call));
  for (int32_t i = 0; i < count; i++) deliver(&outputs[i], &stand_ins[i]);
  return FERRULE_OK;
}

static ferrule_status run_matched(call *call, const native_settings *settings,
                                  const ferrule_array *inputs, const ferrule_array *outputs,
                                  int32_t output_count) {
  if (settings->must_be_pure && call->plan->has_state) {
    return fail(FERRULE_ERROR_ENGINE,
                "%s: evaluate must change nothing, but the model has state or draws random "
                "numbers. Call forward.",
                settings->name);
  }
  TRY(bind_outputs(call, settings->name, outputs, output_count));
  if (call->rows == 0) return FERRULE_OK;

  workspace *space = &thread_workspace;
  workspace_enter();
  fp_state host = fp_enter();
  ferrule_status status = check_inputs_fit(call, settings->name, inputs);
  if (status == FERRULE_OK) {
    status = needs_staging(call) ? execute_staged(call, space, settings, outputs)
                                 : execute_in_place(call, space, settings->threads);
  }
  fp_leave(host);
  workspace_leave();
  return status;
}

static __attribute__((noinline)) ferrule_status forward_batch(
    const native_plan *first, const native_settings *settings, const ferrule_array *inputs,
    int32_t input_count, const ferrule_array *outputs, int32_t output_count) {
  call call;
  TRY(match_program(&call, first, settings, inputs, input_count, output_count));
  return end_turn(call.plan, run_matched(&call, settings, inputs, outputs, output_count));
}

ferrule_status native_forward(const native_plan *first, const native_settings *settings,
                              const ferrule_array *inputs, int32_t input_count,
                              const ferrule_array *outputs, int32_t output_count) {
  const native_plan *plan = input_count > 0 && inputs && outputs ? first : NULL;
  while (plan && plan->short_way_rank != inputs->rank) plan = plan->next;
  if (plan && input_count == (int32_t)plan->spec.input_count &&
      output_count == plan->result_count &&
      forward_single_row(plan, settings->reversed, inputs, outputs)) {
    return FERRULE_OK;
  }
  if (has_real16(inputs, input_count) || has_real16(outputs, output_count)) {
    return forward_on_stand_ins(forward_batch, first, settings, inputs, input_count, outputs,
                                output_count);
  }
  return forward_batch(first, settings, inputs, input_count, outputs, output_count);
}
