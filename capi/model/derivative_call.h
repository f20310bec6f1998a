/* A call of gradient, tangent or jacobian: which input or result each of its arrays stands for. */
#pragma once

#include "dispatch.h"
#include "for_python.h"

typedef struct {
  int32_t kind; /* FERRULE_INTERNAL_GRADIENT and so on */
  array_list inputs;
  array_list seeds; /* a gradient's weights, or a tangent's directions */
  array_list derivatives;
  array_list outputs;
  const native_settings *settings;
  ferrule_internal_match *matches; /* of the seeds, then the derivatives, then the outputs */
} derivative_call;

extern const char *const derivative_names[3];

static inline int32_t matched_count(const derivative_call *call) {
  return call->seeds.count + call->derivatives.count + call->outputs.count;
}

/* The array of `matches[index]`. */
static inline const ferrule_array *matched_array(const derivative_call *call, int32_t index) {
  if (index < call->seeds.count) return &call->seeds.at[index];
  index -= call->seeds.count;
  if (index < call->derivatives.count) return &call->derivatives.at[index];
  return &call->outputs.at[index - call->derivatives.count];
}

/* Validates every array, and makes those matches that need no knowledge of the model's results.
 * ferrule_internal_match_results makes the others. */
ferrule_status derivative_match_inputs(derivative_call *call);
