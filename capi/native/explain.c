/* Says why no plan of a program takes a call. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "call.h"
#include "stand_ins.h"

typedef struct {
  char text[512];
} phrase;

/* The keys of the inputs that a plan needs. */
static phrase input_names(const call *call) {
  phrase names = {""};
  for (uint32_t i = 0; i < call->plan->spec.input_count; i++) {
    const plan_port *port = &call->plan->inputs[i];
    if (!(port->flags & PORT_ABSENT)) list_key(names.text, sizeof names.text, call->plan, port);
  }
  return names;
}

static shape_text port_shape(const call *call, miss miss) {
  const plan_port *port = miss.port;
  int64_t shape[FERRULE_MAX_RANK];
  for (uint32_t i = 0; i < port->rank; i++) {
    shape[i] = port->axes[i].batch_axes ? -1 : (int64_t)port->axes[i].extent;
  }
  if (miss.kind == MISS_SIZES_DIFFER)
    tensors_port_shape(&call->tensors, call->tensors.misfit_port, shape);
  shape_text text = format_shape(port->rank, shape, call->reversed);
  /* Of a tensor variant's free axes, none need be a batch. */
  for (char *word; call->plan->tensors && (word = strstr(text.text, "batch"));) {
    *word = '*';
    memmove(word + 1, word + strlen("batch"), strlen(word + strlen("batch")) + 1);
  }
  return text;
}

/* The call that is to be explained. */
typedef struct {
  const native_plan *first;
  const native_settings *settings;
  const ferrule_array *inputs;
  int32_t count;
} question;

static miss miss_of(call *call, const native_plan *plan, const question *asked) {
  if (take_turn(plan) != FERRULE_OK) return (miss){.kind = MISS_FLAG};
  const miss found = match_plan(call, plan, asked->settings, asked->inputs, asked->count, 0);
  end_turn(plan, FERRULE_OK);
  return found;
}

/* Leaves `call` matched as far as it goes to the plan that comes nearest. */
static miss nearest_miss(call *call, const question *asked) {
  const native_plan *nearest = asked->first;
  miss_kind best = MISS_DEVICE;
  for (const native_plan *plan = asked->first; plan; plan = plan->next) {
    miss_kind kind = miss_of(call, plan, asked).kind;
    /* A plan without batch axes is there for a special case: its shapes would mislead. */
    if (kind > best && (kind != MISS_SHAPE || plan->spec.batch_rank > 0 || plan->tensors ||
                        asked->inputs->rank < 2)) {
      best = kind;
      nearest = plan;
    }
  }
  return miss_of(call, nearest, asked);
}

static const char *axes_hint(const question *asked) {
  native_settings other = *asked->settings;
  other.reversed = !other.reversed;
  call call;
  if (match_program(&call, asked->first, &other, asked->inputs, asked->count, 0) != FERRULE_OK)
    return "";
  end_turn(call.plan, FERRULE_OK);
  return other.reversed ? " If the batch is your last index, load with axes=\"reversed\"."
                        : " If the batch is your first index, load with axes=\"same\".";
}

static ferrule_status explain_shape(call *call, miss miss, const question *asked) {
  const char *name = asked->settings->name;
  const ferrule_array *inputs = asked->inputs;
  int32_t number = miss.array - inputs + 1;
  const char *order = call->reversed ? "Fortran " : "";
  shape_text found = format_shape(miss.array->rank, miss.array->shape, false);
  shape_text expected = port_shape(call, miss);
  shape_text batch = format_shape(call->batch_rank, call->batch, call->reversed);
  const char *hint = axes_hint(asked);
  if (miss.kind == MISS_BATCH_DIFFERS) {
    return fail(FERRULE_ERROR_SHAPE,
                "%s: input %d has %sshape %s, but the model takes %s and an earlier input has a "
                "batch of shape %s.%s",
                name, number, order, found.text, expected.text, batch.text, hint);
  }
  if (miss.kind == MISS_SIZES_DIFFER) {
    return fail(FERRULE_ERROR_SHAPE,
                "%s: input %d has %sshape %s, but beside the other extents the model takes %s.%s",
                name, number, order, found.text, expected.text, hint);
  }
  if (miss.kind == MISS_JOINED_WIDTH || miss.port->flags & PORT_JOINED) {
    return fail(FERRULE_ERROR_SHAPE,
                "%s: input %d has %sshape %s, but the model concatenates it with other inputs, and "
                "together they must make %s.%s",
                name, number, order, found.text, expected.text, hint);
  }
  return fail(FERRULE_ERROR_SHAPE, "%s: input %d has %sshape %s, but the model takes %s.%s", name,
              number, order, found.text, expected.text, hint);
}

static ferrule_status not_on_host(const char *name, const char *role, int32_t number) {
  return fail(FERRULE_ERROR_ENGINE,
              "%s: %s %d is in device memory, but the native engine runs on the CPU. Pass host "
              "arrays, or load with engine=\"torch\".",
              name, role, number);
}

static ferrule_status explain(const native_plan *first, const native_settings *settings,
                              const ferrule_array *inputs, int32_t input_count,
                              const ferrule_array *outputs, int32_t output_count) {
  const char *name = settings->name;
  const question asked = {first, settings, inputs, input_count};
  call call;
  miss miss = nearest_miss(&call, &asked);
  int32_t number = miss.array ? miss.array - inputs + 1 : 0;
  switch (miss.kind) {
    case MISS_DEVICE:
      return not_on_host(name, "input", number);
    case MISS_TOO_MANY:
      if (miss.port && !(miss.port->flags & PORT_ABSENT)) {
        return fail(FERRULE_ERROR_KEY,
                    "%s: input %d has no key, but the model reads its inputs from a dict. Give "
                    "them the keys %s.",
                    name, number, input_names(&call).text);
      }
      return fail(FERRULE_ERROR_ARGUMENT,
                  "%s: the call has %d inputs, but the model takes only %s.", name, input_count,
                  input_names(&call).text);
    case MISS_UNKNOWN_KEY:
      return fail(FERRULE_ERROR_KEY, "%s: input %d has the key \"%s\", but the model takes %s.",
                  name, number, miss.array->key, input_names(&call).text);
    case MISS_REPEATED_KEY:
      return fail(FERRULE_ERROR_KEY, "%s: input %d repeats the key \"%s\". Give each input once.",
                  name, number, miss.array->key);
    case MISS_LACKING:
      return fail(call.plan->spec.flags & VARIANT_IGNORES_KEYS || miss.port->flags & PORT_NEEDS_KEY
                      ? FERRULE_ERROR_KEY
                      : FERRULE_ERROR_ARGUMENT,
                  "%s: the call has no input for \"%s\". The model takes %s.", name,
                  port_key(call.plan, miss.port), input_names(&call).text);
    case MISS_DTYPE:
      return fail(FERRULE_ERROR_DTYPE,
                  "%s: input %d is %s, but the model takes %s. Convert it first.", name, number,
                  dtype_name(given_dtype(settings, inputs, number - 1)),
                  dtype_name(dtype_of_port(miss.port)));
    case MISS_BATCH_RANGE:
      return fail(FERRULE_ERROR_ENGINE,
                  "%s: the native plan does not cover a batch of shape %s, because the model "
                  "treats that size differently. Load with engine=\"auto\".",
                  name, format_shape(call.batch_rank, call.batch, call.reversed).text);
    case MISS_CONDITION:
      return fail(FERRULE_ERROR_ENGINE,
                  "%s: the native plan does not cover inputs of these shapes, because it needs %s. "
                  "Load with engine=\"auto\".",
                  name, call.tensors.unmet);
    case MISS_FAILED:
      return call.tensors.failure;
    case MISS_OPTIONAL:
    case MISS_FLAG:
    case MISS_NONE:
      break;
    default:
      return explain_shape(&call, miss, &asked);
  }
  for (int32_t i = 0; i < output_count; i++) {
    if (outputs[i].device_type != FERRULE_CPU) return not_on_host(name, "output", i + 1);
  }
  return NATIVE_NOT_COVERED;
}

ferrule_status native_explain(const native_plan *first, const native_settings *settings,
                              const ferrule_array *inputs, int32_t input_count,
                              const ferrule_array *outputs, int32_t output_count) {
  TRY(validate_inputs(inputs, input_count, 0));
  wide_inputs wide;
  TRY(widen_inputs(settings, inputs, input_count, &wide));
  const ferrule_status status =
      explain(first, &wide.settings, wide.inputs, input_count, outputs, output_count);
  free(wide.memory);
  return status;
}

void list_key(char *text, size_t size, const native_plan *plan, const plan_port *port) {
  size_t used = strlen(text);
  snprintf(text + used, size - used, "%s\"%s\"", used ? ", " : "", port_key(plan, port));
}
