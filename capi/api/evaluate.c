/* A call that changes nothing but its outputs, which Fortran may therefore take for pure. */
#include "model_call.h"

static ferrule_status evaluate_on_plan(model *self, call_arrays arrays) {
  const native_plan *plan = self->plan;
  if (!plan) return NATIVE_NOT_COVERED;
  if (!native_is_pure(plan)) {
    return fail(FERRULE_ERROR_ENGINE,
                "%s: evaluate must change nothing, but the model has state or draws random "
                "numbers. Call forward.",
                self->settings.name);
  }
  return native_forward(plan, &self->settings, arrays.inputs, arrays.input_count, arrays.outputs,
                        arrays.output_count);
}

__attribute__((cold)) static ferrule_status evaluate_uncovered(model_call *call,
                                                               call_arrays arrays) {
  model *self = call->self;
  if (self->awaits_examples) {
    TRY(offer_examples(call, arrays.inputs, arrays.input_count, self->settings.reversed));
    ferrule_status status = evaluate_on_plan(self, arrays);
    if (status != NATIVE_NOT_COVERED) return status;
  }
  const native_plan *plan = self->plan;
  ferrule_status status = FERRULE_ERROR_ENGINE;
  if (plan) {
    status = native_explain(plan, &self->settings, arrays.inputs, arrays.input_count,
                            arrays.outputs, arrays.output_count);
  }
  if (status != FERRULE_ERROR_ENGINE) return status;
  pthread_mutex_lock(&self->lock);
  const char *reason = self->facts[FACT_REASON];
  fail(status,
       "%s: evaluate needs the native engine, which cannot run this call: %s. Call forward.",
       self->settings.name, reason && *reason ? reason : "it was compiled for other inputs");
  pthread_mutex_unlock(&self->lock);
  return status;
}

static inline ferrule_status evaluate(model_call *call, const char *method, call_arrays arrays) {
  (void)method;
  ferrule_status status = evaluate_on_plan(call->self, arrays);
  return status == NATIVE_NOT_COVERED ? evaluate_uncovered(call, arrays) : status;
}

ferrule_status ferrule_model_evaluate(ferrule_model handle, const ferrule_array *inputs,
                                      int32_t input_count, const ferrule_array *outputs,
                                      int32_t output_count) {
  const call_arrays arrays = {inputs, outputs, input_count, output_count};
  return call_on_arrays(evaluate, handle, "forward", arrays);
}
