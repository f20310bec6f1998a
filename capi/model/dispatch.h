/* What every call that runs a model goes through: begin, dispatch or leave_plans, and end. */
#pragma once

#include "base/error.h"
#include "model.h"

typedef struct {
  const ferrule_array *at;
  int32_t count;
} array_list;

typedef struct {
  ferrule_model handle;
  model *self;
  bool is_inside; /* the handle; otherwise it holds a reference, and may wait */
  call_place place;
  char *refusal; /* the compiler's obstacles, one a line, if it has refused the call */
  profile_mark start;
} model_call;

static inline ferrule_status begin(model_call *call, ferrule_model handle) {
  *call = (model_call){.handle = handle, .is_inside = true, .place = RAN_ON_PLAN};
  TRY(handle_enter(handle.id, KIND_MODEL, &call->self));
  if (profiling()) call->start = profile_now();
  return FERRULE_OK;
}

/* Out of the handle, before a wait for Python or for a change, and back into it. */
void step_out(model_call *call);
ferrule_status step_in(model_call *call);

void end_elsewhere(model_call *call, const char *action, ferrule_status status);

/* A call without an `action` is not recorded. */
static inline ferrule_status end(model_call *call, const char *action, ferrule_status status) {
  /* Threads that share a model must not share a cache line that changes on every call. */
  if (call->is_inside && !call->refusal && !call->start.nanoseconds &&
      atomic_load_explicit(&call->self->last_call, memory_order_relaxed) == RAN_ON_PLAN) {
    handle_leave(call->handle.id);
  } else {
    end_elsewhere(call, action, status);
  }
  return status;
}

typedef struct native_request {
  const char *name; /* of the program */
  const native_settings *settings;
  array_list inputs, outputs; /* the outputs are only for messages */
  /* Does the work on that program. It may be called again after a status that is negative. */
  ferrule_status (*run)(model *, const native_plan *first, const struct native_request *);
  void *context;
} native_request;

/* The one way to a plan: finds it in the table, in the model's files or through the compiler, and
 * runs the request. NATIVE_NOT_COVERED means that the caller is to fall back on the peer; where
 * that is forbidden, the status explains why there is no plan. */
ferrule_status dispatch(model_call *call, const native_request *request);

/* What `forward` would do natively. */
ferrule_status describe_forward(model_call *call, const native_settings *settings,
                                array_list inputs, native_description *found);

/* Before a call goes to the peer because of `what`, unless that is forbidden. NULL is always
 * allowed. */
ferrule_status leave_plans(model_call *call, const char *what);

/* The status of a request that has failed in the peer too. Plans know what the model takes, so they
 * can often say better what was wrong. */
ferrule_status explain_failure(model_call *call, const native_request *request,
                               ferrule_status status);
