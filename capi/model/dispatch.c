#include "dispatch.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "for_python.h"
#include "python/bridge.h"
#include "python/runtime.h"
#include "stored.h"

void step_out(model_call *call) {
  if (!call->is_inside) return;
  object_retain(call->self);
  handle_leave(call->handle.id);
  call->is_inside = false;
}

ferrule_status step_in(model_call *call) {
  if (call->is_inside) return FERRULE_OK;
  TRY(handle_enter(call->handle.id, KIND_MODEL, &call->self));
  object_release(call->self);
  call->is_inside = true;
  return FERRULE_OK;
}

static void show_refusal(model *self, const char *obstacles) {
  pthread_mutex_lock(&self->lock);
  const char *shown = self->facts[FACT_OBSTACLES];
  const bool is_shown = shown && !strcmp(shown, obstacles);
  pthread_mutex_unlock(&self->lock);
  char *first = is_shown ? NULL : strndup(obstacles, strcspn(obstacles, "\n"));
  if (!first) return;
  ferrule_internal_model_set_fact(self, "reason", first);
  ferrule_internal_model_set_fact(self, "obstacles", obstacles);
  free(first);
}

void end_elsewhere(model_call *call, const char *action, ferrule_status status) {
  model *self = call->self;
  if (status == FERRULE_OK && action) {
    if (self->last_call != call->place) self->last_call = call->place;
    if (call->refusal) show_refusal(self, call->refusal);
    if (call->start.nanoseconds)
      model_profile(self, call->start, action, call->place == RAN_ON_PLAN);
  }
  free(call->refusal);
  call->is_inside ? handle_leave(call->handle.id) : object_release(self);
}

ferrule_status leave_plans(model_call *call, const char *what) {
  call->place = RAN_BEYOND_PLANS;
  step_out(call);
  if (!what || !call->self->native_only) return FERRULE_OK;
  return fail(
      FERRULE_ERROR_ENGINE,
      "%s: the native engine was asked for, but it cannot run %s. Load with engine=\"auto\".",
      call->self->settings.name, what);
}

/* ---- The rungs of the ladder ---- */

static ferrule_status wait_for_store(model_call *call, bool needs_state) {
  model *self = call->self;
  step_out(call);
  pthread_mutex_lock(&self->change_lock);
  pthread_mutex_unlock(&self->change_lock);
  if (needs_state || self->holds & WEIGHTS_LENT)
    TRY(runtime_call("model_give_back", "M", call->handle));
  return step_in(call);
}

/* Runs the request on the plans that the model has, or that its files have. */
static ferrule_status try_plans(model_call *call, const native_request *request) {
  model *self = call->self;
  for (;;) {
    if (self->holds) {
      TRY(wait_for_store(call, false));
      continue;
    }
    const native_plan *first = programs_find(&self->programs, request->name);
    ferrule_status status = first ? request->run(self, first, request) : NATIVE_NOT_COVERED;
    if (status == NATIVE_STATE_IS_LENT) {
      TRY(wait_for_store(call, true));
      continue;
    }
    if (status != NATIVE_NOT_COVERED) return status;
    pthread_mutex_lock(&self->lock);
    status = stored_add_plans(self, request->name);
    pthread_mutex_unlock(&self->lock);
    TRY(status);
  }
}

static uint64_t mixed(uint64_t digest, const void *data, size_t size) {
  for (const unsigned char *byte = data; size--; byte++) digest = (digest ^ *byte) * 0x100000001b3;
  return digest;
}

/* FNV-1a of all that the compiler may look at, but for the state. The inputs are valid. */
static uint64_t digest_of(const native_request *request) {
  uint64_t digest = mixed(0xcbf29ce484222325, request->name, strlen(request->name) + 1);
  for (int32_t index = 0; index < request->inputs.count; index++) {
    const ferrule_array *input = &request->inputs.at[index];
    const char *key = input->key ? input->key : "";
    const char kind[] = {input->dtype, input->rank, array_truth(input),
                         request->settings->reversed};
    digest = mixed(mixed(digest, key, strlen(key) + 1), kind, sizeof kind);
    digest = mixed(digest, input->shape, input->rank * sizeof *input->shape);
  }
  return digest;
}

static ferrule_status keep_refusal(model_call *call, const char *obstacles) {
  free(call->refusal);
  call->refusal = obstacles ? strdup(obstacles) : NULL;
  return obstacles && !call->refusal ? fail_memory() : FERRULE_OK;
}

/* Gives the call its refusal, if one is known without Python. */
static ferrule_status recall_refusal(model_call *call, const native_request *request) {
  for (int32_t index = 0; index < request->inputs.count; index++) {
    TRY(array_validate(&request->inputs.at[index], "input", index));
    if (request->inputs.at[index].device_type != FERRULE_CPU) {
      return keep_refusal(call,
                          "an input is in device memory, and the native engine runs on the CPU");
    }
  }
  model *self = call->self;
  const uint64_t digest = digest_of(request);
  pthread_mutex_lock(&self->lock);
  ferrule_status status = keep_refusal(call, programs_refusal(&self->programs, digest));
  pthread_mutex_unlock(&self->lock);
  return status;
}

/* Has the peer add a plan for the call. If it adds none, the call gets a refusal. */
static ferrule_status ask_compiler(model_call *call, const native_request *request,
                                   int32_t *reach) {
  const char *obstacles;
  step_out(call);
  TRY(runtime_call("model_compile", "MsAip>s", call->handle, request->name, request->inputs.at,
                   request->inputs.count, (int64_t)request->settings->reversed, reach, &obstacles,
                   NULL));
  TRY(keep_refusal(call, *obstacles ? obstacles : NULL));
  return step_in(call);
}

static ferrule_status find_and_run(model_call *call, const native_request *request) {
  model *self = call->self;
  ferrule_status status = try_plans(call, request);
  if (status != NATIVE_NOT_COVERED) return status;
  TRY(recall_refusal(call, request));
  while (!call->refusal) {
    const unsigned generation = self->generation;
    int32_t reach = FERRULE_INTERNAL_THIS_STATE;
    TRY(ask_compiler(call, request, &reach));
    /* Also after a refusal: another thread may have had the plan made meanwhile. */
    status = try_plans(call, request);
    if (status != NATIVE_NOT_COVERED || generation != self->generation)
      TRY(keep_refusal(call, NULL));
    if (status != NATIVE_NOT_COVERED) return status;
    if (!call->refusal) continue;
    if (reach == FERRULE_INTERNAL_THESE_INPUTS) {
      pthread_mutex_lock(&self->lock);
      programs_note_refusal(&self->programs, digest_of(request), call->refusal);
      pthread_mutex_unlock(&self->lock);
    } else if (reach == FERRULE_INTERNAL_ALL_CALLS) {
      show_refusal(self, call->refusal);
      self->is_never_native = true;
    }
  }
  return NATIVE_NOT_COVERED;
}

/* ---- Saying why there is no plan ---- */

static ferrule_status explain_inputs(model_call *call, const native_request *request) {
  TRY(step_in(call));
  const native_plan *first = *request->name ? NULL : model_forward_program(call->self);
  if (!first) return NATIVE_NOT_COVERED;
  return native_explain(first, request->settings, request->inputs.at, request->inputs.count,
                        request->outputs.at, request->outputs.count);
}

ferrule_status explain_failure(model_call *call, const native_request *request,
                               ferrule_status status) {
  const bool is_vague = status == FERRULE_ERROR_MODEL || status == FERRULE_ERROR_RUNTIME;
  char *original = is_vague ? strdup(ferrule_error_message()) : NULL;
  if (!original) return status;
  ferrule_status found = explain_inputs(call, request);
  if (found == FERRULE_ERROR_ENGINE || found == NATIVE_NOT_COVERED) {
    found = fail(status, "%s", original);
  } else if (status == FERRULE_ERROR_RUNTIME) {
    fail(found, "%s Python could not be asked: %s", ferrule_error_message(), original);
  }
  free(original);
  return found;
}

static ferrule_status refuse(model_call *call, const native_request *request) {
  if (request->settings->halo) {
    return fail(FERRULE_ERROR_ENGINE,
                "%s: this call cannot be split over ranks: %.*s. Run the whole graph on one rank.",
                request->settings->name, (int)strcspn(call->refusal, "\n"), call->refusal);
  }
  const ferrule_status status = explain_inputs(call, request);
  if (status != NATIVE_NOT_COVERED &&
      (status != FERRULE_ERROR_ENGINE || !request->settings->must_be_pure)) {
    return status;
  }
  const char *name = request->settings->name, *reason = call->refusal;
  const int length = (int)strcspn(reason, "\n");
  if (request->settings->must_be_pure) {
    return fail(
        FERRULE_ERROR_ENGINE,
        "%s: evaluate needs the native engine, which cannot run this call: %.*s. Call forward.",
        name, length, reason);
  }
  if (!*request->name) {
    return fail(FERRULE_ERROR_ENGINE,
                "%s: the native engine cannot run it: %.*s. Load it with engine=\"auto\".", name,
                length, reason);
  }
  return fail(FERRULE_ERROR_ENGINE,
              "%s: the native engine was asked for, but it cannot give this %.*s: %.*s. Load with "
              "engine=\"auto\".",
              name, (int)strcspn(request->name, "\n"), request->name, length, reason);
}

ferrule_status dispatch(model_call *call, const native_request *request) {
  model *self = call->self;
  const bool may_fall_back =
      !self->native_only && !request->settings->must_be_pure && !request->settings->halo;
  TRY(check_list(request->inputs.at, request->inputs.count, "inputs"));
  ferrule_status status =
      may_fall_back && self->is_never_native ? NATIVE_NOT_COVERED : find_and_run(call, request);
  if (status == FERRULE_ERROR_RUNTIME && request->settings->halo) {
    return fail(status,
                "%s: it holds no plan for this split call. Check the inputs, or add one with "
                "`ferrule compile --halo`. %s",
                request->settings->name, ferrule_error_message());
  }
  if (status == FERRULE_ERROR_RUNTIME && *request->name) {
    return fail(
        status,
        "%s: it holds no plan for this %.*s. Add one with `ferrule compile --derivatives`. %s",
        request->settings->name, (int)strcspn(request->name, "\n"), request->name,
        ferrule_error_message());
  }
  if (status == FERRULE_ERROR_RUNTIME) return explain_failure(call, request, status);
  if (status != NATIVE_NOT_COVERED) return status;
  if (!may_fall_back) return refuse(call, request);
  call->place = RAN_REFUSED;
  step_out(call);
  return NATIVE_NOT_COVERED;
}

static ferrule_status run_description(model *self, const native_plan *first,
                                      const native_request *request) {
  (void)self;
  return native_describe(first, request->settings, request->inputs.at, request->inputs.count,
                         request->context);
}

ferrule_status describe_forward(model_call *outer, const native_settings *settings,
                                array_list inputs, native_description *found) {
  return dispatch(outer, &(native_request){"", settings, inputs, {0}, run_description, found});
}
