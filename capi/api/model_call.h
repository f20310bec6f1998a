/* What every call that runs a model does before and after. */
#pragma once

#include "base/error.h"
#include "base/profile.h"
#include "capture.h"
#include "model.h"
#include "python/runtime.h"

/* One call, between begin and end. */
typedef struct {
  ferrule_model handle;
  model *self;
  bool left_plan;
  profile_mark start;
  capture *watch;
} model_call;

/* Steps out of the model meanwhile: the old plan is freed only if no call is inside. */
__attribute__((cold, unused)) static ferrule_status refresh_plan(ferrule_model handle,
                                                                 model **self) {
  handle_leave(handle.id);
  TRY(runtime_call("model_refresh", "M", handle));
  return handle_enter(handle.id, KIND_MODEL, self);
}

static inline ferrule_status begin(model_call *call, ferrule_model handle) {
  TRY(handle_enter(handle.id, KIND_MODEL, &call->self));
  if (call->self->plan_is_old) TRY(refresh_plan(handle, &call->self));
  call->handle = handle;
  call->left_plan = false;
  call->watch = NULL;
  call->start = profiling() ? profile_now() : (profile_mark){0};
  return FERRULE_OK;
}

static inline ferrule_status end(model_call *call, const char *action, ferrule_status status) {
  model *self = call->self;
  if (status == FERRULE_OK) {
    /* Threads that share a model must not share a cache line that changes on every call. */
    if (atomic_load_explicit(&self->left_plan, memory_order_relaxed) != call->left_plan) {
      atomic_store_explicit(&self->left_plan, call->left_plan, memory_order_relaxed);
    }
    if (call->start.nanoseconds) model_profile(self, call->start, action, call->left_plan);
  }
  handle_leave(call->handle.id);
  return status;
}

/* Notes that the call goes to the runtime because of `what`, unless that is forbidden. */
static inline ferrule_status leave_plan(model_call *call, const char *what) {
  call->left_plan = true;
  if (!call->self->native_only) return FERRULE_OK;
  return fail(
      FERRULE_ERROR_ENGINE,
      "%s: the native engine was asked for, but it cannot run %s. Load with engine=\"auto\".",
      call->self->settings.name, what);
}

/* Tries to lower the model for these inputs, whose axes are `reversed` or in the model's order. */
static inline ferrule_status offer_examples(model_call *call, const ferrule_array *inputs,
                                            int32_t count, bool reversed) {
  for (int32_t index = 0; index < count; index++) {
    if (inputs[index].device_type != FERRULE_CPU) return FERRULE_OK; /* plans run on the host */
  }
  return runtime_call("model_lower", "MAi", call->handle, inputs, count, (int64_t)reversed);
}

typedef struct {
  const ferrule_array *inputs, *outputs;
  int32_t input_count, output_count;
} call_arrays;

static inline void watch_inputs(model_call *call, const char *name, call_arrays arrays) {
  if (!call->self->captures) return;
  call->watch = capture_arrays(call->self, name, arrays.inputs, arrays.input_count);
}

static inline ferrule_status end_watched(model_call *call, const char *name, call_arrays arrays,
                                         ferrule_status status) {
  if (call->watch) capture_end(call->watch, status, arrays.outputs, arrays.output_count);
  return end(call, name, status);
}

/* All that surrounds `run`, which is inlined here. */
__attribute__((always_inline)) static inline ferrule_status call_on_arrays(
    ferrule_status (*run)(model_call *, const char *, call_arrays), ferrule_model handle,
    const char *method, call_arrays arrays) {
  TRY(check_list(arrays.inputs, arrays.input_count, "inputs"));
  TRY(check_list(arrays.outputs, arrays.output_count, "outputs"));
  model_call call;
  TRY(begin(&call, handle));
  watch_inputs(&call, method, arrays);
  return end_watched(&call, method, arrays, run(&call, method, arrays));
}
