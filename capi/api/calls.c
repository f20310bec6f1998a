/* Running a model: on its plan where that covers the call, else in the runtime. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/profile.h"
#include "capture.h"
#include "deferred.h"
#include "dict.h"
#include "ftorch_rules.h"
#include "model_call.h"
#include "origins.h"
#include "python/runtime.h"

static bool is_forward(const char *method) {
  return !method || !*method || strcmp(method, "forward") == 0;
}

/* Only the runtime knows whether a method sets something, which even the native engine allows. */
static const char another_method[] = "a method other than forward";

static ferrule_status leave_plan_for(model_call *call, const char *what) {
  call->left_plan = true;
  return what == another_method ? FERRULE_OK : leave_plan(call, what);
}

/* ---- On the caller's arrays ---- */

static inline ferrule_status forward_on_plan(model *self, call_arrays arrays) {
  const native_plan *plan = self->plan;
  if (!plan) return NATIVE_NOT_COVERED;
  if (self->follows_ftorch) {
    return ftorch_forward(self, plan, arrays.inputs, arrays.input_count, arrays.outputs,
                          arrays.output_count);
  }
  return native_forward(plan, &self->settings, arrays.inputs, arrays.input_count, arrays.outputs,
                        arrays.output_count);
}

static ferrule_status explain_plan(model *self, const native_plan *plan, call_arrays arrays) {
  return native_explain(plan, &self->settings, arrays.inputs, arrays.input_count, arrays.outputs,
                        arrays.output_count);
}

/* The plan knows what the model takes, so it can often say better than torch what was wrong. */
static ferrule_status explain_failure(model *self, const native_plan *plan, call_arrays arrays,
                                      ferrule_status status) {
  char *original = strdup(ferrule_error_message());
  if (!original) return status;
  ferrule_status found = explain_plan(self, plan, arrays);
  if (found == FERRULE_ERROR_ENGINE) {
    found = fail(status, "%s", original);
  } else if (status == FERRULE_ERROR_RUNTIME) {
    fail(found, "%s The torch engine could not be tried: %s", ferrule_error_message(), original);
  }
  free(original);
  return found;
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

static ferrule_status forward_in_runtime(model_call *call, const char *method, call_arrays arrays,
                                         const char *obstacle) {
  TRY(leave_plan_for(call, obstacle));
  fingerprint print;
  print.size = 0;
  append(&print, method, strlen(method) + 1);
  append_arrays(&print, arrays.inputs, arrays.input_count);
  append_arrays(&print, arrays.outputs, arrays.output_count);
  return runtime_call("model_forward", "MbpAW", call->handle, print.bytes,
                      (int64_t)(print.size <= sizeof print.bytes ? print.size : 0), method,
                      arrays.inputs, arrays.input_count, arrays.outputs, arrays.output_count);
}

__attribute__((noinline)) static ferrule_status forward_uncovered(model_call *call,
                                                                  call_arrays arrays) {
  model *self = call->self;
  if (self->awaits_examples) {
    TRY(offer_examples(call, arrays.inputs, arrays.input_count, self->settings.reversed));
    ferrule_status status = forward_on_plan(self, arrays);
    if (status != NATIVE_NOT_COVERED) return status;
  }
  const native_plan *plan = self->plan;
  if (plan && self->native_only) return explain_plan(self, plan, arrays);
  ferrule_status status = forward_in_runtime(call, "forward", arrays, "this model");
  bool unexplained = status == FERRULE_ERROR_MODEL || status == FERRULE_ERROR_RUNTIME;
  return plan && unexplained ? explain_failure(self, plan, arrays, status) : status;
}

static inline ferrule_status run_forward(model_call *call, const char *method, call_arrays arrays) {
  (void)method;
  ferrule_status status = forward_on_plan(call->self, arrays);
  return status == NATIVE_NOT_COVERED ? forward_uncovered(call, arrays) : status;
}

static ferrule_status run_method(model_call *call, const char *method, call_arrays arrays) {
  return forward_in_runtime(call, method, arrays, another_method);
}

ferrule_status ferrule_model_forward(ferrule_model handle, const ferrule_array *inputs,
                                     int32_t input_count, const ferrule_array *outputs,
                                     int32_t output_count) {
  const call_arrays arrays = {inputs, outputs, input_count, output_count};
  return call_on_arrays(run_forward, handle, "forward", arrays);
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

/* Why no plan can serve the call, or NULL. */
static const char *beyond_plans(model *self, const char *method, const dict *arguments) {
  if (!is_forward(method)) return another_method;
  for (int32_t index = 0; index < arguments->size; index++) {
    const tensor *input = arguments->entries[index].tensor;
    if (!input) return "a call with None as an argument";
    if (!input->array.dtype) return "an input of this dtype or layout";
  }
  if (!origin_is_needed(arguments) || origin_can_track(self, arguments)) return NULL;
  return "a call that must be in torch's graph";
}

/* Runs the plan into new tensors. `outputs` has room for one descriptor for each result. */
static ferrule_status fill_from_plan(model *self, const native_plan *plan,
                                     const native_settings *settings, const ferrule_array *inputs,
                                     int32_t input_count, ferrule_array *outputs, dict *results) {
  TRY(native_describe_results(plan, inputs, input_count, outputs));
  int32_t count = native_result_count(plan);
  for (int32_t index = 0; index < count; index++) {
    tensor *result;
    TRY(tensor_allocate(&outputs[index], &result));
    TRY(dict_append(results, outputs[index].key, result));
    outputs[index] = result->array;
  }
  return forward_deferring(self, plan, settings, inputs, input_count, outputs, results);
}

static ferrule_status try_plan(model *self, bool is_tracked, const native_settings *settings,
                               const ferrule_array *inputs, int32_t count, dict *results) {
  const native_plan *plan = self->plan;
  /* `backward` runs the call again, by when the state would have moved on. */
  if (!plan || (is_tracked && !native_is_pure(plan))) return NATIVE_NOT_COVERED;
  ferrule_array *outputs = calloc((size_t)native_result_count(plan) + 1, sizeof *outputs);
  if (!outputs) return fail_memory();
  ferrule_status status = fill_from_plan(self, plan, settings, inputs, count, outputs, results);
  free(outputs);
  if (status != FERRULE_OK) dict_clear(results);
  return status;
}

static ferrule_status call_on_plan(model_call *call, const dict *arguments, ferrule_array *inputs,
                                   dict *results) {
  model *self = call->self;
  int32_t count = arguments->size;
  for (int32_t index = 0; index < count; index++) {
    inputs[index] = ((tensor *)arguments->entries[index].tensor)->array;
    inputs[index].key = arguments->entries[index].key;
  }
  native_settings settings = self->settings;
  settings.reversed = false;
  ferrule_status status =
      try_plan(self, origin_is_needed(arguments), &settings, inputs, count, results);
  if (status == NATIVE_NOT_COVERED && self->awaits_examples) {
    TRY(offer_examples(call, inputs, count, false));
    status = try_plan(self, origin_is_needed(arguments), &settings, inputs, count, results);
  }
  const native_plan *plan = self->plan;
  if (status != NATIVE_NOT_COVERED || !plan || !self->native_only) return status;
  if (origin_is_needed(arguments) && !native_is_pure(plan)) {
    return leave_plan(call, "a model with state on inputs that require gradients");
  }
  return native_explain(plan, &settings, inputs, count, NULL, 0);
}

static ferrule_status call_engine(model_call *call, const char *method, const dict *arguments,
                                  dict *results) {
  const char *obstacle = beyond_plans(call->self, method, arguments);
  if (!obstacle && (call->self->plan || call->self->awaits_examples)) {
    ferrule_array *inputs = malloc(((size_t)arguments->size + 1) * sizeof *inputs);
    if (!inputs) return fail_memory();
    ferrule_status status = call_on_plan(call, arguments, inputs, results);
    free(inputs);
    if (status == FERRULE_OK) return origin_record(call->self, arguments, results);
    if (status != NATIVE_NOT_COVERED) return status;
  }
  TRY(leave_plan_for(call, obstacle ? obstacle : "this model"));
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
    if (call.self->captures) call.watch = capture_tensors(call.self, method, arguments);
    status = call_engine(&call, method, arguments, fresh);
    if (call.watch) capture_end_tensors(call.watch, status, fresh);
  }
  if (status == FERRULE_OK) dict_swap(fresh, target);
  object_release(fresh);
  object_release(arguments);
  object_release(target);
  return end(&call, method, status);
}
