/* Gradients, tangents and Jacobians: on a plan where one can be had, else in the runtime. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "derivative_plans.h"
#include "derivatives.h"
#include "dict.h"
#include "stored.h"

/* What the model's plan says of a call's inputs. */
typedef struct {
  ferrule_array *results; /* followed by the inputs in the model's axis order, and their keys */
  const char **input_keys;
  int32_t result_count;
} description;

/* The caller frees `found->results`, also on failure. */
static ferrule_status describe_on_plan(const model *self, array_list inputs, bool reversed,
                                       description *found) {
  const native_plan *plan = self->plan;
  if (!plan) return NATIVE_NOT_COVERED;
  found->result_count = native_result_count(plan);
  size_t count = (size_t)found->result_count + (size_t)inputs.count;
  free(found->results);
  if (!(found->results = calloc(count + 1, sizeof(ferrule_array) + sizeof(char *)))) {
    return fail_memory();
  }
  ferrule_array *ordered = found->results + found->result_count;
  found->input_keys = (const char **)(ordered + inputs.count);
  for (int32_t i = 0; i < inputs.count; i++) array_reorder(&ordered[i], &inputs.at[i], reversed);
  TRY(native_describe_results(plan, ordered, inputs.count, found->results));
  return native_name_inputs(plan, ordered, inputs.count, found->input_keys);
}

static ferrule_status describe(model_call *outer, array_list inputs, bool reversed,
                               description *found) {
  model *self = outer->self;
  ferrule_status status = describe_on_plan(self, inputs, reversed, found);
  if (status == NATIVE_NOT_COVERED && self->awaits_examples) {
    TRY(offer_examples(outer, inputs.at, inputs.count, reversed));
    status = describe_on_plan(self, inputs, reversed, found);
  }
  const native_plan *plan = self->plan;
  if (status != NATIVE_NOT_COVERED || !plan || !self->native_only) return status;
  native_settings settings = self->settings;
  settings.reversed = reversed;
  return native_explain(plan, &settings, inputs.at, inputs.count, NULL, 0);
}

/* Has the runtime make the plan. If it cannot, `obstacle` says why. */
static ferrule_status ask_for_plan(model_call *outer, const derivative_call *call, const route *way,
                                   const char **obstacle) {
  ferrule_status status =
      runtime_call("model_derive", "MsAi>s", outer->handle, route_name(way), call->inputs.at,
                   call->inputs.count, (int64_t)call->settings->reversed, obstacle, NULL);
  if (status != FERRULE_ERROR_RUNTIME) return status;
  return fail(status,
              "%s: it holds no plan for this %s. Add one with `ferrule compile --derivatives`. %s",
              call->settings->name, derivative_names[call->kind], ferrule_error_message());
}

static ferrule_status run_on_plan(model_call *outer, derivative_call *call, const char **obstacle) {
  model *self = outer->self;
  description found = {0};
  route *way = NULL;
  ferrule_status status = describe(outer, call->inputs, call->settings->reversed, &found);
  if (status == FERRULE_OK) {
    status = ferrule_internal_match_results(call, found.results, found.result_count);
  }
  if (status == FERRULE_OK) status = route_new(call, found.input_keys, found.results, &way);
  if (status == FERRULE_OK) status = derivative_plans_run(self->derivatives, way, call);
  if (status == NATIVE_NOT_COVERED && way) {
    status = stored_add_derivative(self, route_name(way));
    if (status == FERRULE_OK) status = derivative_plans_run(self->derivatives, way, call);
  }
  if (status == NATIVE_NOT_COVERED && way) {
    status = ask_for_plan(outer, call, way, obstacle);
    if (status == FERRULE_OK) status = derivative_plans_run(self->derivatives, way, call);
  }
  free(way);
  free(found.results);
  return status;
}

static ferrule_status run_matched(model_call *outer, derivative_call *call) {
  TRY(derivative_match_inputs(call));
  const char *obstacle = "";
  ferrule_status status = run_on_plan(outer, call, &obstacle);
  if (status != NATIVE_NOT_COVERED) return status;
  if (outer->self->native_only && *obstacle) {
    return fail(FERRULE_ERROR_ENGINE,
                "%s: the native engine was asked for, but it cannot give this %s: %s. Load with "
                "engine=\"auto\".",
                call->settings->name, derivative_names[call->kind], obstacle);
  }
  TRY(leave_plan(outer, "this call for derivatives"));
  return runtime_call("model_differentiate", "MiippsAAWW", outer->handle, (int64_t)call->kind,
                      (int64_t)call->settings->reversed, call, call->matches, obstacle,
                      call->inputs.at, call->inputs.count, call->seeds.at, call->seeds.count,
                      call->derivatives.at, call->derivatives.count, call->outputs.at,
                      call->outputs.count);
}

__attribute__((noinline)) static ferrule_status run_anew(model_call *outer, derivative_call *call) {
  size_t count = (size_t)call->seeds.count + (size_t)call->derivatives.count + call->outputs.count;
  if (!(call->matches = malloc((count + 1) * sizeof *call->matches))) return fail_memory();
  ferrule_status status = run_matched(outer, call);
  free(call->matches);
  return status;
}

ferrule_status model_differentiate(model_call *outer, derivative_call *call) {
  const derivative_plans *plans = outer->self->derivatives;
  ferrule_status status = plans ? derivative_plans_repeat(plans, call) : NATIVE_NOT_COVERED;
  bool may_mislead = status == NATIVE_NOT_COVERED || status == FERRULE_ERROR_SHAPE ||
                     status == FERRULE_ERROR_ARGUMENT;
  return may_mislead ? run_anew(outer, call) : status;
}

static inline ferrule_status differentiate(ferrule_model handle, int32_t kind, array_list inputs,
                                           array_list seeds, array_list derivatives,
                                           array_list outputs) {
  static const char *const seed_names[] = {"weights", "directions", ""};
  static const char *const names[] = {"gradients", "tangents", "jacobians"};
  TRY(check_list(inputs.at, inputs.count, "inputs"));
  TRY(check_list(seeds.at, seeds.count, seed_names[kind]));
  TRY(check_list(derivatives.at, derivatives.count, names[kind]));
  TRY(check_list(outputs.at, outputs.count, "outputs"));
  model_call outer;
  TRY(begin(&outer, handle));
  derivative_call call = {kind, inputs, seeds, derivatives, outputs, &outer.self->settings, NULL};
  const call_arrays watched = {inputs.at, derivatives.at, inputs.count, derivatives.count};
  watch_inputs(&outer, derivative_names[kind], watched);
  return end_watched(&outer, derivative_names[kind], watched, model_differentiate(&outer, &call));
}

ferrule_status ferrule_model_gradient_with_outputs(
    ferrule_model handle, const ferrule_array *inputs, int32_t input_count,
    const ferrule_array *weights, int32_t weight_count, const ferrule_array *gradients,
    int32_t gradient_count, const ferrule_array *outputs, int32_t output_count) {
  return differentiate(handle, FERRULE_INTERNAL_GRADIENT, (array_list){inputs, input_count},
                       (array_list){weights, weight_count}, (array_list){gradients, gradient_count},
                       (array_list){outputs, output_count});
}

ferrule_status ferrule_model_tangent_with_outputs(
    ferrule_model handle, const ferrule_array *inputs, int32_t input_count,
    const ferrule_array *directions, int32_t direction_count, const ferrule_array *tangents,
    int32_t tangent_count, const ferrule_array *outputs, int32_t output_count) {
  return differentiate(handle, FERRULE_INTERNAL_TANGENT, (array_list){inputs, input_count},
                       (array_list){directions, direction_count},
                       (array_list){tangents, tangent_count}, (array_list){outputs, output_count});
}

ferrule_status ferrule_model_jacobian_with_outputs(ferrule_model handle,
                                                   const ferrule_array *inputs, int32_t input_count,
                                                   const ferrule_array *jacobians,
                                                   int32_t jacobian_count,
                                                   const ferrule_array *outputs,
                                                   int32_t output_count) {
  return differentiate(handle, FERRULE_INTERNAL_JACOBIAN, (array_list){inputs, input_count},
                       (array_list){0}, (array_list){jacobians, jacobian_count},
                       (array_list){outputs, output_count});
}

ferrule_status ferrule_model_gradient(ferrule_model handle, const ferrule_array *inputs,
                                      int32_t input_count, const ferrule_array *weights,
                                      int32_t weight_count, const ferrule_array *gradients,
                                      int32_t gradient_count) {
  return ferrule_model_gradient_with_outputs(handle, inputs, input_count, weights, weight_count,
                                             gradients, gradient_count, NULL, 0);
}

ferrule_status ferrule_model_tangent(ferrule_model handle, const ferrule_array *inputs,
                                     int32_t input_count, const ferrule_array *directions,
                                     int32_t direction_count, const ferrule_array *tangents,
                                     int32_t tangent_count) {
  return ferrule_model_tangent_with_outputs(handle, inputs, input_count, directions,
                                            direction_count, tangents, tangent_count, NULL, 0);
}

ferrule_status ferrule_model_jacobian(ferrule_model handle, const ferrule_array *inputs,
                                      int32_t input_count, const ferrule_array *jacobians,
                                      int32_t jacobian_count) {
  return ferrule_model_jacobian_with_outputs(handle, inputs, input_count, jacobians, jacobian_count,
                                             NULL, 0);
}

static ferrule_status preview(model_call *outer, array_list inputs, dict *results) {
  description found = {0};
  ferrule_status status = describe(outer, inputs, false, &found);
  for (int32_t index = 0; status == FERRULE_OK && index < found.result_count; index++) {
    tensor *result;
    status = tensor_allocate(&found.results[index], &result);
    if (status == FERRULE_OK) status = dict_append(results, found.results[index].key, result);
  }
  free(found.results);
  if (status != NATIVE_NOT_COVERED) return status;
  return runtime_call("model_preview", "MAp", outer->handle, inputs.at, inputs.count, results);
}

ferrule_status ferrule_internal_model_preview(ferrule_model handle, const ferrule_array *inputs,
                                              int32_t input_count, ferrule_dict results) {
  model_call outer;
  TRY(begin(&outer, handle));
  dict *target = NULL;
  ferrule_status status = handle_retain(results.id, KIND_DICT, &target);
  if (status == FERRULE_OK) status = preview(&outer, (array_list){inputs, input_count}, target);
  object_release(target);
  handle_leave(handle.id);
  return status;
}
