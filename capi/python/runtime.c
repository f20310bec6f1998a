#include "runtime.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/error.h"
#include "base/handle.h"
#include "base/threads.h"
#include "bridge.h"
#include "forks.h"
#include "guard.h"
#include "interpreter.h"

enum { MAX_VALUES = 16 };

typedef struct {
  const char *name, *signature;
  ferrule_internal_value values[MAX_VALUES];
  ferrule_internal_value stream;
  object *held[MAX_VALUES];
  int count, held_count;
  int32_t threads; /* the model's setting, or -1 if the call has no model */
} request;

/* Every handle type is laid out like this one. */
typedef ferrule_tensor any_handle;

static _Atomic(ferrule_internal_dispatch) dispatcher;
static atomic_bool stopped;
static _Thread_local ferrule_internal_value current_stream;

void ferrule_internal_connect(ferrule_internal_dispatch dispatch) { dispatcher = dispatch; }

bool runtime_is_connected(void) { return dispatcher != NULL; }

bool runtime_is_running(void) { return dispatcher || interpreter_is_running(); }

void runtime_set_stream(int32_t device_index, void *stream) {
  current_stream = (ferrule_internal_value){.integer = device_index, .pointer = stream};
}

void ferrule_internal_disconnect(void) { stopped = true; }

void ferrule_internal_watch_exit(void) { atexit(ferrule_internal_disconnect); }

ferrule_status ferrule_internal_fail(ferrule_status status, const char *message) {
  return fail(status, "%s", message);
}

static ferrule_status dispatch(void *pointer) {
  request *call = pointer;
  if (!dispatcher) TRY(interpreter_start());
  if (!dispatcher) {
    return fail(FERRULE_ERROR_RUNTIME,
                "Python's ferrule package uses another copy of this library. Link the program "
                "against the one that `ferrule config` names.");
  }
  return dispatcher(call->name, call->signature, call->values,
                    call->stream.pointer ? &call->stream : NULL);
}

static ferrule_status send(request *call) {
  if (stopped) {
    return fail(FERRULE_ERROR_RUNTIME,
                "The process is exiting and torch is being unloaded. Make this call before exit.");
  }
  if (call->threads < 0) TRY(threads_from_environment(&call->threads));
  int32_t threads = threads_for_call(call->threads);
  TRY(forks_enter(&threads));
  ferrule_status status = guard_run(dispatch, call, threads);
  forks_leave();
  return status;
}

static ferrule_status take_handle(request *call, any_handle handle, object_kind kind,
                                  ferrule_internal_value *value) {
  TRY(handle_retain(handle.id, kind, &value->pointer));
  object *target = call->held[call->held_count++] = value->pointer;
  return target->prepare ? target->prepare(target, &call->threads) : FERRULE_OK;
}

static ferrule_status take_arrays(const ferrule_array *arrays, int32_t count, const char *role,
                                  ferrule_internal_value *value) {
  TRY(check_list(arrays, count, "arrays"));
  for (int32_t index = 0; index < count; index++) TRY(array_validate(&arrays[index], role, index));
  *value = (ferrule_internal_value){.integer = count, .pointer = (void *)arrays};
  return FERRULE_OK;
}

static ferrule_status take_argument(request *call, char code, va_list *arguments) {
  if (code == '#') {
    call->threads = va_arg(*arguments, int32_t);
    return FERRULE_OK;
  }
  ferrule_internal_value *value = &call->values[call->count++];
  switch (code) {
    case 'i':
      value->integer = va_arg(*arguments, int64_t);
      return FERRULE_OK;
    case 'd':
      value->real = va_arg(*arguments, double);
      return FERRULE_OK;
    case 's':
    case 'p':
      value->pointer = va_arg(*arguments, void *);
      return value->pointer || code == 'p' ? FERRULE_OK : fail_null("string");
    case 'b':
      value->pointer = va_arg(*arguments, void *);
      value->integer = va_arg(*arguments, int64_t);
      return FERRULE_OK;
    case 'A':
    case 'W': {
      const ferrule_array *arrays = va_arg(*arguments, const ferrule_array *);
      return take_arrays(arrays, va_arg(*arguments, int32_t), code == 'A' ? "input" : "output",
                         value);
    }
    case 'E':
      value->pointer = va_arg(*arguments, ferrule_internal_entry *);
      value->integer = va_arg(*arguments, int32_t);
      return FERRULE_OK;
    case 'M':
      return take_handle(call, va_arg(*arguments, any_handle), KIND_MODEL, value);
    case 'R':
    case 'O':
      return take_handle(call, va_arg(*arguments, any_handle),
                         code == 'R' ? KIND_TRAINER : KIND_OPTIMIZER, value);
    default: {
      any_handle handle = va_arg(*arguments, any_handle);
      return (code == 't' || code == 'v') && !handle.id
                 ? FERRULE_OK
                 : take_handle(call, handle, KIND_TENSOR, value);
    }
  }
}

static ferrule_status store_result(char code, const ferrule_internal_value *value, void *target,
                                   va_list *arguments) {
  switch (code) {
    case 'i':
      *(int64_t *)target = value->integer;
      return FERRULE_OK;
    case 'd':
      *(double *)target = value->real;
      return FERRULE_OK;
    case 's': {
      ferrule_status status = return_text(value->pointer, (size_t)value->integer, target,
                                          va_arg(*arguments, int64_t *));
      free(value->pointer);
      return status;
    }
    default:
      return handle_store(value->pointer, target);
  }
}

static ferrule_status complete(request *call, va_list *arguments) {
  const char *code = call->signature;
  for (; *code && *code != '>'; code++) TRY(take_argument(call, *code, arguments));
  if (!*code) return send(call);
  void *target = va_arg(*arguments, void *);
  if (!target) return fail_null("result");
  TRY(send(call));
  return store_result(code[1], &call->values[call->count], target, arguments);
}

ferrule_status runtime_call(const char *name, const char *signature, ...) {
  request call = {.name = name, .signature = signature, .stream = current_stream, .threads = -1};
  va_list arguments;
  va_start(arguments, signature);
  ferrule_status status = complete(&call, &arguments);
  va_end(arguments);
  while (call.held_count > 0) object_release(call.held[--call.held_count]);
  return status;
}

static void forget(object *self) {
  request call = {.name = "forget", .signature = "p", .values = {{.pointer = self}}, .threads = 1};
  if (!stopped) send(&call);
}

void runtime_note_peer(void *self) { ((object *)self)->forget = forget; }
