/* Calls on one rank's part of a graph. The halo is one more input, so they have their own plans. */
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/error.h"
#include "derivatives.h"
#include "native/halo.h"

enum { FORWARD = -1 };

static ferrule_status run_forward(model *self, const native_plan *first,
                                  const native_request *request) {
  (void)self;
  return native_forward(first, request->settings, request->inputs.at, request->inputs.count,
                        request->outputs.at, request->outputs.count);
}

static ferrule_status run_on_model(ferrule_model handle, halo_call *halo, derivative_call *call) {
  model_call outer;
  TRY(begin(&outer, handle));
  native_settings settings = outer.self->settings;
  settings.halo = halo;
  call->settings = &settings;
  if (call->kind != FORWARD) {
    return end(&outer, derivative_names[call->kind], model_differentiate(&outer, call));
  }
  const native_request request = {"", &settings, call->inputs, call->outputs, run_forward, NULL};
  return end(&outer, "forward", dispatch(&outer, &request));
}

static ferrule_status check_arguments(const ferrule_halo *halo, const derivative_call *call) {
  const bool is_gradient = call->kind == FERRULE_INTERNAL_GRADIENT;
  TRY(check_list(call->inputs.at, call->inputs.count, "inputs"));
  TRY(check_list(call->seeds.at, call->seeds.count, is_gradient ? "weights" : "directions"));
  TRY(check_list(call->derivatives.at, call->derivatives.count,
                 is_gradient ? "gradients" : "tangents"));
  TRY(check_list(call->outputs.at, call->outputs.count, "outputs"));
  if (!halo->index) return fail_null("the halo's index");
  if (halo->own_count >= 0 && halo->halo_count >= 0 &&
      halo->halo_count <= INT64_MAX - halo->own_count) {
    return FERRULE_OK;
  }
  return fail(FERRULE_ERROR_ARGUMENT,
              "The halo's own_count is %lld and its halo_count %lld. Give two counts of nodes.",
              (long long)halo->own_count, (long long)halo->halo_count);
}

static ferrule_status run_with_halo(ferrule_model handle, halo_call *halo, derivative_call call) {
  const ferrule_halo *host = halo->host;
  TRY(check_arguments(host, &call));
  const size_t count = call.inputs.count, key_size = sizeof HALO_PREFIX + strlen(host->index);
  ferrule_array *inputs = malloc((count + 1) * sizeof *inputs + key_size);
  if (!inputs) return fail_memory();
  char *key = (char *)(inputs + count + 1);
  snprintf(key, key_size, HALO_PREFIX "%s", host->index);
  if (count) memcpy(inputs, call.inputs.at, count * sizeof *inputs);
  int64_t zero = 0;
  inputs[count] = (ferrule_array){.data = &zero,
                                  .key = key,
                                  .dtype = FERRULE_INT64,
                                  .rank = 1,
                                  .shape = {host->own_count + host->halo_count}};
  call.inputs = (array_list){inputs, call.inputs.count + 1};
  const ferrule_status status = run_on_model(handle, halo, &call);
  free(inputs);
  return status;
}

static ferrule_status split(ferrule_model handle, const ferrule_halo *host, derivative_call call) {
  if (!host || !host->exchange) return fail_null(host ? "the halo's exchange" : "halo");
  halo_call halo = {host, false};
  const ferrule_status status = run_with_halo(handle, &halo, call);
  if (halo.is_over) return status;
  /* The host's exchange may call Ferrule, and so replace the message. */
  char *message = status == FERRULE_OK ? NULL : strdup(ferrule_error_message());
  const char *failure = halo_finish(&halo, status != FERRULE_OK);
  if (message) fail(status, "%s", message);
  free(message);
  return status == FERRULE_OK && failure ? fail(FERRULE_ERROR_MODEL, "%s", failure) : status;
}

ferrule_status ferrule_model_forward_split(ferrule_model handle, const ferrule_halo *halo,
                                           const ferrule_array *inputs, int32_t input_count,
                                           const ferrule_array *outputs, int32_t output_count) {
  return split(
      handle, halo,
      (derivative_call){
          .kind = FORWARD, .inputs = {inputs, input_count}, .outputs = {outputs, output_count}});
}

ferrule_status ferrule_model_gradient_split(ferrule_model handle, const ferrule_halo *halo,
                                            const ferrule_array *inputs, int32_t input_count,
                                            const ferrule_array *weights, int32_t weight_count,
                                            const ferrule_array *gradients, int32_t gradient_count,
                                            const ferrule_array *outputs, int32_t output_count) {
  return split(handle, halo,
               (derivative_call){.kind = FERRULE_INTERNAL_GRADIENT,
                                 .inputs = {inputs, input_count},
                                 .seeds = {weights, weight_count},
                                 .derivatives = {gradients, gradient_count},
                                 .outputs = {outputs, output_count}});
}

ferrule_status ferrule_model_tangent_split(ferrule_model handle, const ferrule_halo *halo,
                                           const ferrule_array *inputs, int32_t input_count,
                                           const ferrule_array *directions, int32_t direction_count,
                                           const ferrule_array *tangents, int32_t tangent_count,
                                           const ferrule_array *outputs, int32_t output_count) {
  return split(handle, halo,
               (derivative_call){.kind = FERRULE_INTERNAL_TANGENT,
                                 .inputs = {inputs, input_count},
                                 .seeds = {directions, direction_count},
                                 .derivatives = {tangents, tangent_count},
                                 .outputs = {outputs, output_count}});
}
