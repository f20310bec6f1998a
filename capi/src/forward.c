/* Running a model: on its plan where that covers the call, else in the runtime. */
#include <stdlib.h>
#include <string.h>

#include "dict.h"
#include "error.h"
#include "model.h"
#include "runtime.h"

static void note_engine(model *self, bool left_plan) {
  /* Threads that share a model must not share a cache line that changes on every call. */
  if (atomic_load_explicit(&self->left_plan, memory_order_relaxed) != left_plan) {
    atomic_store_explicit(&self->left_plan, left_plan, memory_order_relaxed);
  }
}

/* Lowers a model that waits to see inputs, whose axes are `reversed` or in the model's order. */
static ferrule_status offer_examples(ferrule_model handle, model *self, const ferrule_array *inputs,
                                     int32_t count, bool reversed) {
  if (!self->awaits_examples) return FERRULE_OK;
  return runtime_call("model_lower", "MAi", handle, inputs, count, (int64_t)reversed);
}

static ferrule_status refuse_native(model *self, const char *what) {
  return fail(
      FERRULE_ERROR_ENGINE,
      "%s: the native engine was asked for, but it cannot run %s. Load with engine=\"auto\".",
      self->settings.name, what);
}

/* The plan knows what the model takes, so it can often say better than torch what was wrong. */
static ferrule_status explain_failure(const native_plan *plan, const native_settings *settings,
                                      ferrule_status status, const ferrule_array *inputs,
                                      int32_t input_count, const ferrule_array *outputs,
                                      int32_t output_count) {
  if (!plan || status != FERRULE_ERROR_MODEL) return status;
  char *original = strdup(ferrule_error_message());
  if (!original) return status;
  ferrule_status found = native_explain(plan, settings, inputs, input_count, outputs, output_count);
  if (found == FERRULE_ERROR_ENGINE) found = fail(status, "%s", original);
  free(original);
  return found;
}

static ferrule_status forward_on_plan(model *self, const ferrule_array *inputs, int32_t input_count,
                                      const ferrule_array *outputs, int32_t output_count) {
  const native_plan *plan = self->plan;
  if (!plan) return NATIVE_NOT_COVERED;
  ferrule_status status =
      native_forward(plan, &self->settings, inputs, input_count, outputs, output_count);
  if (status == FERRULE_OK) note_engine(self, false);
  return status;
}

__attribute__((noinline)) static ferrule_status forward_in_runtime(
    ferrule_model handle, model *self, const ferrule_array *inputs, int32_t input_count,
    const ferrule_array *outputs, int32_t output_count) {
  if (self->awaits_examples) {
    TRY(offer_examples(handle, self, inputs, input_count, self->settings.reversed));
    ferrule_status status = forward_on_plan(self, inputs, input_count, outputs, output_count);
    if (status != NATIVE_NOT_COVERED) return status;
  }
  const native_plan *plan = self->plan;
  if (self->native_only) {
    return plan ? native_explain(plan, &self->settings, inputs, input_count, outputs, output_count)
                : refuse_native(self, "this model");
  }
  ferrule_status status = runtime_call("model_forward", "MsAW", handle, "forward", inputs,
                                       input_count, outputs, output_count);
  if (status == FERRULE_OK) note_engine(self, true);
  return explain_failure(plan, &self->settings, status, inputs, input_count, outputs, output_count);
}

ferrule_status ferrule_model_forward(ferrule_model handle, const ferrule_array *inputs,
                                     int32_t input_count, const ferrule_array *outputs,
                                     int32_t output_count) {
  TRY(check_list(inputs, input_count, "inputs"));
  TRY(check_list(outputs, output_count, "outputs"));
  model *self;
  TRY(handle_enter(handle.id, KIND_MODEL, &self));
  ferrule_status status = forward_on_plan(self, inputs, input_count, outputs, output_count);
  if (status == NATIVE_NOT_COVERED) {
    status = forward_in_runtime(handle, self, inputs, input_count, outputs, output_count);
  }
  handle_leave(handle.id);
  return status;
}

ferrule_status ferrule_model_forward_method(ferrule_model handle, const char *method,
                                            const ferrule_array *inputs, int32_t input_count,
                                            const ferrule_array *outputs, int32_t output_count) {
  if (!method || !*method || strcmp(method, "forward") == 0) {
    return ferrule_model_forward(handle, inputs, input_count, outputs, output_count);
  }
  model *self;
  TRY(handle_enter(handle.id, KIND_MODEL, &self));
  ferrule_status status = self->native_only
                              ? refuse_native(self, "a method other than forward")
                              : runtime_call("model_forward", "MsAW", handle, method, inputs,
                                             input_count, outputs, output_count);
  if (status == FERRULE_OK) note_engine(self, true);
  handle_leave(handle.id);
  return status;
}

/* Runs the plan into new tensors. `outputs` has room for one descriptor for each result. */
static ferrule_status fill_from_plan(const native_plan *plan, const native_settings *settings,
                                     const ferrule_array *inputs, int32_t input_count,
                                     ferrule_array *outputs, dict *results) {
  TRY(native_describe_results(plan, inputs, input_count, outputs));
  int32_t count = native_result_count(plan);
  for (int32_t index = 0; index < count; index++) {
    tensor *result;
    TRY(tensor_allocate(&outputs[index], &result));
    TRY(dict_append(results, outputs[index].key, result));
    outputs[index] = result->array;
  }
  return native_forward(plan, settings, inputs, input_count, outputs, count);
}

/* Why no plan can serve the call, or NULL. */
static const char *beyond_plans(const char *method, const dict *arguments) {
  if (strcmp(method, "forward") != 0) return "a method other than forward";
  for (int32_t index = 0; index < arguments->size; index++) {
    const tensor *input = arguments->entries[index].tensor;
    if (!input) return "a call with None as an argument";
    if (input->requires_grad) return "an input that requires gradients";
    if (!input->array.dtype) return "an input of this dtype or layout";
  }
  return NULL;
}

static ferrule_status call_on_plan(ferrule_model handle, model *self, const dict *arguments,
                                   ferrule_array *inputs, dict *results) {
  int32_t count = arguments->size;
  for (int32_t index = 0; index < count; index++) {
    inputs[index] = ((tensor *)arguments->entries[index].tensor)->array;
    inputs[index].key = arguments->entries[index].key;
  }
  TRY(offer_examples(handle, self, inputs, count, false));
  const native_plan *plan = self->plan;
  if (!plan) return self->native_only ? refuse_native(self, "this model") : NATIVE_NOT_COVERED;
  native_settings settings = self->settings;
  settings.reversed = false;
  ferrule_array *outputs = calloc((size_t)native_result_count(plan) + 1, sizeof *outputs);
  if (!outputs) return fail_memory();
  ferrule_status status = fill_from_plan(plan, &settings, inputs, count, outputs, results);
  free(outputs);
  if (status != NATIVE_NOT_COVERED || !self->native_only) return status;
  return native_explain(plan, &settings, inputs, count, NULL, 0);
}

static ferrule_status call_engine(ferrule_model handle, model *self, const char *method,
                                  const dict *arguments, dict *results) {
  const char *obstacle = beyond_plans(method, arguments);
  if (obstacle && self->native_only) return refuse_native(self, obstacle);
  if (!obstacle && (self->plan || self->awaits_examples || self->native_only)) {
    ferrule_array *inputs = malloc(((size_t)arguments->size + 1) * sizeof *inputs);
    if (!inputs) return fail_memory();
    ferrule_status status = call_on_plan(handle, self, arguments, inputs, results);
    free(inputs);
    if (status == FERRULE_OK) note_engine(self, false);
    if (status != NATIVE_NOT_COVERED) return status;
    dict_clear(results);
  }
  TRY(runtime_call("model_call", "MsEp", handle, method, arguments, results));
  note_engine(self, true);
  return FERRULE_OK;
}

static ferrule_status call_model(ferrule_model handle, const char *method, const dict *arguments,
                                 dict *results) {
  model *self;
  TRY(handle_enter(handle.id, KIND_MODEL, &self));
  ferrule_status status = call_engine(handle, self, method, arguments, results);
  handle_leave(handle.id);
  return status;
}

ferrule_status ferrule_model_call(ferrule_model handle, const char *method,
                                  const ferrule_tensor *positional, int32_t positional_count,
                                  ferrule_dict named, ferrule_dict results) {
  dict *target, *arguments = NULL, *fresh = NULL;
  TRY(handle_retain(results.id, KIND_DICT, &target));
  ferrule_status status = dict_from_list(positional, positional_count, &arguments);
  if (status == FERRULE_OK && named.id) status = dict_extend(arguments, named);
  if (status == FERRULE_OK) status = dict_new(&fresh);
  if (status == FERRULE_OK) {
    status = call_model(handle, method && *method ? method : "forward", arguments, fresh);
  }
  if (status == FERRULE_OK) dict_swap(fresh, target);
  object_release(fresh);
  object_release(arguments);
  object_release(target);
  return status;
}

ferrule_status ferrule_model_gradient(ferrule_model handle, const ferrule_array *inputs,
                                      int32_t input_count, const ferrule_array *weights,
                                      int32_t weight_count, const ferrule_array *gradients,
                                      int32_t gradient_count) {
  model *self;
  TRY(handle_enter(handle.id, KIND_MODEL, &self));
  ferrule_status status = self->native_only
                              ? refuse_native(self, "a call for gradients")
                              : runtime_call("model_gradient", "MAAW", handle, inputs, input_count,
                                             weights, weight_count, gradients, gradient_count);
  if (status == FERRULE_OK) note_engine(self, true);
  handle_leave(handle.id);
  return status;
}
