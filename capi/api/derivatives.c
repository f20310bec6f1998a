/* Gradients, tangents and Jacobians: on a plan where one can be had, else in the runtime. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "capture.h"
#include "derivatives.h"
#include "dict.h"
#include "for_python.h"
#include "python/runtime.h"
#include "routes.h"

typedef struct {
  const route *way;
  const derivative_call *call;
} routed_call;

static ferrule_status run_route(model *self, const native_plan *first,
                                const native_request *request) {
  const routed_call *routed = request->context;
  return route_run(&self->programs, routed->way, first, routed->call);
}

/* `*has_own_noise` says that `forward` is native and draws noise. */
static ferrule_status run_on_plan(model_call *outer, derivative_call *call, bool *has_own_noise) {
  native_description found;
  TRY(describe_forward(outer, call->settings, call->inputs, &found));
  *has_own_noise = native_reads_slot(found.plan, SEED_SLOT);
  route *way = NULL;
  ferrule_status status = ferrule_internal_match_results(call, found.results, found.result_count);
  if (status == FERRULE_OK) status = route_new(call, found.input_keys, found.results, &way);
  free(found.results);
  if (status == FERRULE_OK) {
    const native_request request = {route_name(way), call->settings,           call->inputs, {0},
                                    run_route,       &(routed_call){way, call}};
    status = dispatch(outer, &request);
  } else if (status == NATIVE_NOT_COVERED) {
    TRY(leave_plans(outer, "this call for derivatives"));
  }
  free(way);
  return status;
}

static ferrule_status run_matched(model_call *outer, derivative_call *call) {
  TRY(derivative_match_inputs(call));
  bool has_own_noise = false;
  ferrule_status status = run_on_plan(outer, call, &has_own_noise);
  if (status != NATIVE_NOT_COVERED) return status;
  if (call->settings->halo) {
    return fail(FERRULE_ERROR_ENGINE,
                "%s: no plan can give these derivatives, so they cannot be split.",
                call->settings->name);
  }
  const char *obstacle = outer->refusal ? outer->refusal : "";
  return runtime_call("model_differentiate", "MiiippsAAWW", outer->handle, (int64_t)call->kind,
                      (int64_t)call->settings->reversed, (int64_t)has_own_noise, call,
                      call->matches, obstacle, call->inputs.at, call->inputs.count, call->seeds.at,
                      call->seeds.count, call->derivatives.at, call->derivatives.count,
                      call->outputs.at, call->outputs.count);
}

__attribute__((noinline)) static ferrule_status run_anew(model_call *outer, derivative_call *call) {
  size_t count = (size_t)call->seeds.count + (size_t)call->derivatives.count + call->outputs.count;
  if (!(call->matches = malloc((count + 1) * sizeof *call->matches))) return fail_memory();
  ferrule_status status = run_matched(outer, call);
  free(call->matches);
  return status;
}

ferrule_status model_differentiate(model_call *outer, derivative_call *call) {
  const model *self = outer->self;
  ferrule_status status = self->holds ? NATIVE_NOT_COVERED : route_repeat(&self->programs, call);
  bool may_mislead =
      status < 0 || status == FERRULE_ERROR_SHAPE || status == FERRULE_ERROR_ARGUMENT;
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
  const char *name = derivative_names[kind];
  capture *watch =
      outer.self->captures ? capture_arrays(outer.self, name, inputs.at, inputs.count) : NULL;
  const ferrule_status status = model_differentiate(&outer, &call);
  if (watch) capture_end(watch, status, derivatives.at, derivatives.count);
  return end(&outer, name, status);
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
  native_settings settings = outer->self->settings;
  settings.reversed = false;
  native_description found = {0};
  ferrule_status status = describe_forward(outer, &settings, inputs, &found);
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
  return end(&outer, NULL, status);
}
