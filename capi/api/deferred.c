#include "deferred.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/error.h"

enum { FEWEST_RESULTS = 4, MOST_RESULTS = 64 };

typedef struct {
  dict_filler filler;
  model *model; /* a reference, which keeps the plan too */
  const native_plan *plan;
  native_settings settings;
  dict *inputs; /* copies */
  uint64_t missing;
} deferred;

static ferrule_status compute(const deferred *self, const ferrule_array *inputs,
                              int32_t input_count, const dict *results, uint64_t chosen) {
  ferrule_array *outputs = malloc(MOST_RESULTS * sizeof *outputs);
  if (!outputs) return fail_memory();
  int32_t count = 0;
  for (int32_t i = 0; i < native_result_count(self->plan); i++) {
    if (!(chosen >> i & 1)) continue;
    outputs[count] = ((tensor *)results->entries[i].tensor)->array;
    outputs[count++].key = results->entries[i].key;
  }
  ferrule_status status =
      native_forward(self->plan, &self->settings, inputs, input_count, outputs, count);
  free(outputs);
  return status;
}

static ferrule_status fill(dict_filler *filler, const dict *results, int32_t index) {
  deferred *self = (deferred *)filler;
  const uint64_t asked = index < 0 ? UINT64_MAX : index < MOST_RESULTS ? UINT64_C(1) << index : 0;
  if (asked & ~self->model->taken_results) self->model->taken_results |= asked;
  if (!(asked & self->missing)) return FERRULE_OK;
  ferrule_array *inputs = malloc((self->inputs->size + (size_t)1) * sizeof *inputs);
  if (!inputs) return fail_memory();
  for (int32_t i = 0; i < self->inputs->size; i++) {
    inputs[i] = ((tensor *)self->inputs->entries[i].tensor)->array;
    inputs[i].key = self->inputs->entries[i].key;
  }
  /* Who takes one more is likely to go through them all. */
  ferrule_status status = compute(self, inputs, self->inputs->size, results, self->missing);
  if (status == FERRULE_OK) self->missing = 0;
  free(inputs);
  return status;
}

static void discard(dict_filler *filler) {
  deferred *self = (deferred *)filler;
  self->model->plan_users--;
  object_release(self->inputs);
  object_release(self->model);
  free(self);
}

static ferrule_status copy_inputs(const ferrule_array *inputs, int32_t count, dict **copies) {
  TRY(dict_new(copies));
  for (const ferrule_array *input = inputs; input < inputs + count; input++) {
    tensor *copy;
    if (input->device_type != FERRULE_CPU) return NATIVE_NOT_COVERED;
    TRY(tensor_allocate(input, &copy));
    array_copy(&copy->array, input);
    TRY(dict_append(*copies, input->key, copy));
  }
  return FERRULE_OK;
}

ferrule_status forward_deferring(model *self, const native_plan *plan,
                                 const native_settings *settings, const ferrule_array *inputs,
                                 int32_t input_count, const ferrule_array *outputs, dict *results) {
  const int32_t count = results->size;
  /* A model that changes would pile up the plans that old results still need. */
  if (count < FEWEST_RESULTS || count > MOST_RESULTS || !native_is_pure(plan) || self->changes ||
      self->captures) {
    return native_forward(plan, settings, inputs, input_count, outputs, count);
  }
  deferred *later = malloc(sizeof *later);
  if (!later) return fail_memory();
  const uint64_t all = UINT64_MAX >> (MOST_RESULTS - count), taken = self->taken_results & all;
  *later = (deferred){{fill, discard},         object_retain(self), plan, *settings, NULL,
                      taken ? all & ~taken : 0};
  self->plan_users++;
  results->filler = &later->filler;
  if (later->missing && copy_inputs(inputs, input_count, &later->inputs) != FERRULE_OK)
    later->missing = 0;
  return compute(later, inputs, input_count, results, ~later->missing);
}
