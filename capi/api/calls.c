/* Running a model: on its plan where that covers the call, else in the runtime. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/profile.h"
#include "capture.h"
#include "deferred.h"
#include "dict.h"
#include "ftorch_rules.h"
#include "model/dispatch.h"
#include "origins.h"
#include "python/runtime.h"

static bool is_forward(const char *method) {
  return !method || !*method || strcmp(method, "forward") == 0;
}

/* ---- On the caller's arrays ---- */

typedef struct {
  const ferrule_array *inputs, *outputs;
  int32_t input_count, output_count;
} call_arrays;

static inline ferrule_status run_plan(model *self, const native_plan *first,
                                      const native_settings *settings, call_arrays arrays) {
  if (self->ftorch.is_on && !settings->must_be_pure) {
    return ftorch_forward(self, first, arrays.inputs, arrays.input_count, arrays.outputs,
                          arrays.output_count);
  }
  return native_forward(first, settings, arrays.inputs, arrays.input_count, arrays.outputs,
                        arrays.output_count);
}

static ferrule_status run_request(model *self, const native_plan *first,
                                  const native_request *request) {
  const call_arrays arrays = {request->inputs.at, request->outputs.at, request->inputs.count,
                              request->outputs.count};
  return run_plan(self, first, request->settings, arrays);
}

/* All that identifies a call's arrays, so that the runtime can tell a repeat with one lookup. */
typedef struct {
  char bytes[1024];
  size_t size; /* beyond `bytes` if they did not fit */
} fingerprint;

static void append(fingerprint *print, const void *data, size_t size) {
  if (print->size + size <= sizeof print->bytes) memcpy(print->bytes + print->size, data, size);
  print->size += size;
}

static void append_arrays(fingerprint *print, const ferrule_array *arrays, int32_t count) {
  append(print, &count, sizeof count);
  for (const ferrule_array *array = arrays; array < arrays + count; array++) {
    const char *key = array->key ? array->key : "";
    size_t rank = array->rank >= 0 && array->rank <= FERRULE_MAX_RANK ? (size_t)array->rank : 0;
    append(print, key, strlen(key) + 1);
    append(print, &array->data, sizeof array->data);
    append(print, &array->dtype, offsetof(ferrule_array, shape) - offsetof(ferrule_array, dtype));
    append(print, array->shape, rank * sizeof *array->shape);
    append(print, array->strides, rank * sizeof *array->strides);
  }
}

static ferrule_status run_in_peer(model_call *call, const char *method, call_arrays arrays) {
  fingerprint print;
  print.size = 0;
  append(&print, method, strlen(method) + 1);
  append_arrays(&print, arrays.inputs, arrays.input_count);
  append_arrays(&print, arrays.outputs, arrays.output_count);
  return runtime_call("model_forward", "MbpAW", call->handle, print.bytes,
                      (int64_t)(print.size <= sizeof print.bytes ? print.size : 0), method,
                      arrays.inputs, arrays.input_count, arrays.outputs, arrays.output_count);
}

__attribute__((noinline)) static ferrule_status dispatch_arrays(model_call *call,
                                                                const native_settings *settings,
                                                                call_arrays arrays) {
  const model *self = call->self;
  if (self->ftorch.writes_inputs && !settings->must_be_pure) {
    TRY(leave_plans(call, "a model that writes to an input of FTorch's"));
    return run_in_peer(call, "forward", arrays);
  }
  const native_request request = {"",
                                  settings,
                                  {arrays.inputs, arrays.input_count},
                                  {arrays.outputs, arrays.output_count},
                                  run_request,
                                  NULL};
  const ferrule_status status = dispatch(call, &request);
  if (status != NATIVE_NOT_COVERED) return status;
  return explain_failure(call, &request, run_in_peer(call, "forward", arrays));
}

static inline ferrule_status run_with(model_call *call, const native_settings *settings,
                                      call_arrays arrays) {
  model *self = call->self;
  const native_plan *first = self->ftorch.writes_inputs ? NULL : model_forward_program(self);
  const ferrule_status status =
      first ? run_plan(self, first, settings, arrays) : NATIVE_NOT_COVERED;
  return status < 0 ? dispatch_arrays(call, settings, arrays) : status;
}

static inline ferrule_status run_forward(model_call *call, const char *method, call_arrays arrays) {
  (void)method;
  return run_with(call, &call->self->settings, arrays);
}

static inline ferrule_status run_purely(model_call *call, const char *method, call_arrays arrays) {
  (void)method;
  native_settings settings = call->self->settings;
  settings.must_be_pure = true;
  return run_with(call, &settings, arrays);
}

/* Only the runtime knows whether a method sets something, which even the native engine allows. */
static ferrule_status run_method(model_call *call, const char *method, call_arrays arrays) {
  TRY(leave_plans(call, NULL));
  return run_in_peer(call, method, arrays);
}

/* All that surrounds `run`, which is inlined here. */
__attribute__((always_inline)) static inline ferrule_status call_on_arrays(
    ferrule_status (*run)(model_call *, const char *, call_arrays), ferrule_model handle,
    const char *method, call_arrays arrays) {
  TRY(check_list(arrays.inputs, arrays.input_count, "inputs"));
  TRY(check_list(arrays.outputs, arrays.output_count, "outputs"));
  model_call call;
  TRY(begin(&call, handle));
  capture *watch = call.self->captures
                       ? capture_arrays(call.self, method, arrays.inputs, arrays.input_count)
                       : NULL;
  const ferrule_status status = run(&call, method, arrays);
  if (watch) capture_end(watch, status, arrays.outputs, arrays.output_count);
  return end(&call, method, status);
}

ferrule_status ferrule_model_forward(ferrule_model handle, const ferrule_array *inputs,
                                     int32_t input_count, const ferrule_array *outputs,
                                     int32_t output_count) {
  const call_arrays arrays = {inputs, outputs, input_count, output_count};
  return call_on_arrays(run_forward, handle, "forward", arrays);
}

/* It changes nothing but its outputs, so Fortran may take it for pure. */
ferrule_status ferrule_model_evaluate(ferrule_model handle, const ferrule_array *inputs,
                                      int32_t input_count, const ferrule_array *outputs,
                                      int32_t output_count) {
  const call_arrays arrays = {inputs, outputs, input_count, output_count};
  return call_on_arrays(run_purely, handle, "forward", arrays);
}

ferrule_status ferrule_model_forward_method(ferrule_model handle, const char *method,
                                            const ferrule_array *inputs, int32_t input_count,
                                            const ferrule_array *outputs, int32_t output_count) {
  if (is_forward(method)) {
    return ferrule_model_forward(handle, inputs, input_count, outputs, output_count);
  }
  const call_arrays arrays = {inputs, outputs, input_count, output_count};
  return call_on_arrays(run_method, handle, method, arrays);
}

/* ---- On tensors ---- */

/* Why no plan can serve a call of `forward`, or NULL. */
static const char *beyond_plans(model *self, const dict *arguments) {
  for (int32_t index = 0; index < arguments->size; index++) {
    const tensor *input = arguments->entries[index].tensor;
    if (!input) return "a call with None as an argument";
    if (!input->array.dtype) return "an input of this dtype or layout";
  }
  if (!origin_is_needed(arguments) || origin_can_track(self, arguments)) return NULL;
  return "a call that must be in torch's graph";
}

typedef struct {
  dict *results;
  bool is_tracked, needs_graph;
} tensor_request;

static ferrule_status fill_results(model *self, const native_request *request,
                                   const native_description *found, dict *results) {
  for (int32_t index = 0; index < found->result_count; index++) {
    tensor *result;
    TRY(tensor_allocate(&found->results[index], &result));
    TRY(dict_append(results, found->results[index].key, result));
    found->results[index] = result->array;
  }
  return forward_deferring(self, found->plan, request->settings, request->inputs.at,
                           request->inputs.count, found->results, results);
}

static ferrule_status run_into_tensors(model *self, const native_plan *first,
                                       const native_request *request) {
  tensor_request *own = request->context;
  native_description found;
  TRY(native_describe(first, request->settings, request->inputs.at, request->inputs.count, &found));
  /* `backward` runs the call again, by when the state would have moved on. */
  own->needs_graph = own->is_tracked && !native_is_pure(found.plan);
  const ferrule_status status =
      own->needs_graph ? FERRULE_OK : fill_results(self, request, &found, own->results);
  free(found.results);
  if (status != FERRULE_OK) dict_clear(own->results);
  return status;
}

static ferrule_status call_on_plan(model_call *call, const dict *arguments, dict *results) {
  const char *obstacle = beyond_plans(call->self, arguments);
  if (!obstacle) {
    ferrule_array *inputs = dict_arrays(arguments);
    if (!inputs) return fail_memory();
    native_settings settings = call->self->settings;
    settings.reversed = false;
    tensor_request own = {results, origin_is_needed(arguments), false};
    const native_request request = {"",  &settings,        {inputs, arguments->size},
                                    {0}, run_into_tensors, &own};
    const ferrule_status status = dispatch(call, &request);
    free(inputs);
    TRY(status);
    if (!own.needs_graph) return origin_record(call->self, arguments, results);
    obstacle = "a model with state on inputs that require gradients";
  }
  TRY(leave_plans(call, obstacle));
  return NATIVE_NOT_COVERED;
}

static ferrule_status call_engine(model_call *call, const char *method, const dict *arguments,
                                  dict *results) {
  if (is_forward(method)) {
    const ferrule_status status = call_on_plan(call, arguments, results);
    if (status != NATIVE_NOT_COVERED) return status;
  } else {
    TRY(leave_plans(call, NULL));
  }
  return runtime_call("model_call", "MsEp", call->handle, method, arguments->entries,
                      arguments->size, results);
}

ferrule_status ferrule_model_call(ferrule_model handle, const char *method,
                                  const ferrule_tensor *positional, int32_t positional_count,
                                  ferrule_dict named, ferrule_dict results) {
  if (is_forward(method)) method = "forward";
  model_call call;
  TRY(begin(&call, handle));
  dict *target = NULL, *arguments = NULL, *fresh = NULL;
  ferrule_status status = handle_retain(results.id, KIND_DICT, &target);
  if (status == FERRULE_OK) status = dict_from_list(positional, positional_count, &arguments);
  if (status == FERRULE_OK && named.id) status = dict_extend(arguments, named);
  if (status == FERRULE_OK) status = dict_new(&fresh);
  if (status == FERRULE_OK) {
    capture *watch = call.self->captures ? capture_tensors(call.self, method, arguments) : NULL;
    status = call_engine(&call, method, arguments, fresh);
    if (watch) capture_end_tensors(watch, status, fresh);
  }
  if (status == FERRULE_OK) dict_swap(fresh, target);
  /* Releasing a tensor may wait for Python. */
  status = end(&call, method, status);
  object_release(fresh);
  object_release(arguments);
  object_release(target);
  return status;
}
