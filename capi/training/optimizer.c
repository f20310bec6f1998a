#include "optimizer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "native/scratch.h"
#include "settings.h"

/* They are NaN among the numbers if they were not given. */
static const char *const settings[NUMBERS - FIRST_SETTING] = {
    "weight_decay", "beta1", "beta2", "eps", "momentum", "dampening", "nesterov", "alpha"};

/* Of each array in one call, so that they all stay in the cache. Small parameters share a call. */
enum { BLOCK_BYTES = 24 << 10 };

static bool needs_whole_parameters(const progress *of) {
  return !strcmp(setting_text(&of->settings, "optimizer", ""), "lamb");
}

static size_t block_bytes(const progress *of) {
  size_t most = BLOCK_BYTES;
  for (int32_t index = 0; needs_whole_parameters(of) && index < of->count; index++)
    if (parameter_bytes(&of->parameters[index]) > most)
      most = parameter_bytes(&of->parameters[index]);
  return most;
}

typedef struct {
  optimizer *rule;
  const native_plan *plan;
} update;

/* `data` has the weights, the gradient and the moments. */
static ferrule_status run_block(const update *self, char *const *data, size_t size) {
  optimizer *rule = self->rule;
  const int32_t dtype = rule->of->parameters->fresh.dtype, count = 2 + rule->moment_count;
  const int64_t step = (int64_t)dtype_size(dtype);
  ferrule_array inputs[3 + MOST_MOMENTS], outputs[1 + MOST_MOMENTS];
  inputs[0] = (ferrule_array){rule->numbers, .dtype = FERRULE_REAL64, .rank = 1, .shape = {NUMBERS},
                              .strides = {sizeof(double)}};
  for (int32_t index = 0; index < count; index++) {
    inputs[1 + index] = (ferrule_array){data[index], .dtype = dtype, .rank = 1,
                                        .shape = {(int64_t)size / step}, .strides = {step}};
    if (index != 1) outputs[index ? index - 1 : 0] = inputs[1 + index];
  }
  const native_settings plain = {.name = rule->subject->settings.name, .threads = 1};
  return native_forward(self->plan, &plain, inputs, 1 + count, outputs, count - 1);
}

/* The largest block, and then as many other sizes as a workspace remembers. */
static ferrule_status rehearse(void *context) {
  const update *self = context;
  const progress *of = self->rule->of;
  char *data[2 + MOST_MOMENTS];
  for (int index = 0; index < 2 + MOST_MOMENTS; index++) data[index] = of->block;
  memset(of->block, 0, block_bytes(of));
  TRY(run_block(self, data, block_bytes(of)));
  for (size_t count = 1; count < BOUND_BUFFERS; count++)
    TRY(run_block(self, data, count * dtype_size(of->parameters->fresh.dtype)));
  return FERRULE_OK;
}

static ferrule_status reserve(model *subject, const native_plan *first,
                              const native_request *request) {
  optimizer *self = request->context;
  progress *of = self->of;
  of->learned_count = 0;
  for (parameter *each = of->parameters; each < of->parameters + of->count; each++) {
    if (!each->is_fresh) continue;
    ferrule_array *weight = &of->learned[of->learned_count++];
    if (!store_find_weight(&subject->store, each->fresh.key, weight) ||
        weight->dtype != each->fresh.dtype || array_elements(weight) != each->fresh.shape[0]) {
      return NATIVE_NOT_COVERED;
    }
    weight->key = each->fresh.key;
    each->weight = weight->data;
  }
  if (of->rehearsed == first) return FERRULE_OK;
  if (!of->block && !(of->block = allocate_aligned(block_bytes(of)))) return fail_memory();
  TRY(on_scratch(&of->scratch, rehearse, &(update){self, first}));
  of->rehearsed = first;
  return FERRULE_OK;
}

ferrule_status optimizer_prepare(optimizer *self, model_call *call) {
  const native_state *given = &self->of->settings;
  const char *moments[MOST_MOMENTS];
  char *end = stpcpy(stpcpy(self->name, "update\n"), dtype_name(self->of->parameters->fresh.dtype));
  strncat(strcpy(end, "\n"), setting_text(given, "optimizer", ""), 16);
  self->moment_count = progress_moments(given, moments);
  for (int each = 0; each < self->moment_count; each++) {
    strcat(strcat(end, "\n"), moments[each]);
    TRY(progress_reserve(self->of, FIRST_MOMENT + each));
  }
  for (int place = FIRST_SETTING; place < NUMBERS; place++)
    self->numbers[place] = setting_number(given, settings[place - FIRST_SETTING], NAN);
  return dispatch(call,
                  &(native_request){self->name, &call->self->settings, {0}, {0}, reserve, self});
}

/* Copies the weights that lie between two offsets of the trainer's arrays, to or from the block. */
static void exchange(const progress *of, const parameter *each, const parameter *end, size_t start,
                     size_t stop, bool is_back) {
  for (; each < end && each->offset < stop; each++) {
    const size_t own_stop = each->offset + parameter_bytes(each);
    const size_t from = start > each->offset ? start : each->offset;
    const size_t to = stop < own_stop ? stop : own_stop;
    if (from >= to) continue;
    char *own = (char *)each->weight + (from - each->offset), *shared = of->block + (from - start);
    memcpy(is_back ? own : shared, is_back ? shared : own, to - from);
  }
}

/* For parameters that follow one another, and have had as many updates. */
static ferrule_status run_together(const update *self, const parameter *first,
                                   const parameter *end) {
  const progress *of = self->rule->of;
  const size_t last = end[-1].offset + parameter_bytes(end - 1), most = block_bytes(of);
  self->rule->numbers[COUNT] = (double)first->updates + 1;
  for (size_t start = first->offset; start < last; start += most) {
    const size_t stop = last - start < most ? last : start + most;
    while (first->offset + parameter_bytes(first) <= start) first++;
    char *data[2 + MOST_MOMENTS] = {of->block, of->arrays[FRESH] + start};
    for (int moment = 0; moment < self->rule->moment_count; moment++)
      data[2 + moment] = of->arrays[FIRST_MOMENT + moment] + start;
    exchange(of, first, end, start, stop, false);
    TRY(run_block(self, data, stop - start));
    exchange(of, first, end, start, stop, true);
  }
  return FERRULE_OK;
}

static ferrule_status run_all(void *context) {
  const update *self = context;
  const progress *of = self->rule->of;
  const bool may_share = !needs_whole_parameters(of);
  const parameter *const last = of->parameters + of->count;
  for (const parameter *first = of->parameters, *end; first < last; first = end) {
    end = first + 1;
    if (!first->is_fresh) continue;
    while (may_share && end < last && end->is_fresh && end->updates == first->updates) end++;
    TRY(run_together(self, first, end));
  }
  return FERRULE_OK;
}

ferrule_status optimizer_run(void *context) {
  optimizer *self = context;
  progress *of = self->of;
  const native_plan *plan = programs_find(&self->subject->programs, self->name);
  for (const parameter *each = of->parameters; each < of->parameters + of->count; each++) {
    const ferrule_array *own = state_find(&self->subject->store.weights, each->fresh.key);
    if (each->is_fresh && (!own || own->data != each->weight)) return NATIVE_NOT_COVERED;
  }
  return plan ? on_scratch(&of->scratch, run_all, &(update){self, plan}) : NATIVE_NOT_COVERED;
}
