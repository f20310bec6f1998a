#include "ftorch_rules.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/error.h"
#include "python/bridge.h"
#include "python/runtime.h"

static ferrule_status find_writes(model *self, ferrule_model handle, int64_t *writes) {
  if (self->settings.reversed) {
    return fail(FERRULE_ERROR_ARGUMENT, "%s: FTorch keeps the axes. Load with axes=\"same\".",
                self->settings.name);
  }
  if (object_has_peer(self)) return runtime_call("model_writes_inputs", "M>i", handle, writes);
  bytes fact;
  *writes = bundle_find(files_main(&self->files), BLOB_FACT, "writes", &fact) && fact.size > 0;
  return FERRULE_OK;
}

ferrule_status ferrule_model_follow_ftorch(ferrule_model handle, int32_t *writes_inputs) {
  if (!writes_inputs) return fail_null("writes_inputs");
  model *self;
  TRY(handle_retain(handle.id, KIND_MODEL, &self));
  int64_t writes = 0;
  ferrule_status status = find_writes(self, handle, &writes);
  if (status == FERRULE_OK) {
    self->ftorch.is_on = true;
    *writes_inputs = self->ftorch.writes_inputs = writes != 0;
  }
  object_release(self);
  return status;
}

int32_t ferrule_internal_model_follows_ftorch(void *self) { return ((model *)self)->ftorch.is_on; }

/* `output` without the axes of extent 1 that `result` lacks, or as it is if that does not fit. */
static ferrule_array squeezed_like(const ferrule_array *output, const ferrule_array *result) {
  ferrule_array squeezed = *output;
  squeezed.rank = 0;
  for (int32_t axis = 0; axis < output->rank; axis++) {
    if (squeezed.rank < result->rank && output->shape[axis] == result->shape[squeezed.rank]) {
      squeezed.shape[squeezed.rank] = output->shape[axis];
      squeezed.strides[squeezed.rank++] = output->strides[axis];
    } else if (output->shape[axis] != 1) {
      return *output;
    }
  }
  return squeezed.rank == result->rank ? squeezed : *output;
}

/* Turns a description of each result into the array that takes it. Those that no output takes get
 * memory of their own, which the caller frees. */
static ferrule_status place_results(ferrule_array *results, int32_t result_count,
                                    const ferrule_array *outputs, int32_t output_count) {
  for (int32_t index = 0; index < output_count; index++) {
    TRY(array_validate(&outputs[index], "output", index));
    results[index] = squeezed_like(&outputs[index], &results[index]);
  }
  for (ferrule_array *rest = results + output_count; rest < results + result_count; rest++) {
    rest->key = NULL;
    rest->device_type = FERRULE_CPU;
    array_set_contiguous(rest);
    rest->data = malloc((size_t)array_elements(rest) * dtype_size(rest->dtype) + 1);
    if (!rest->data) return fail_memory();
  }
  return FERRULE_OK;
}

static ferrule_status forward_fitted(model *self, const native_plan *first,
                                     const ferrule_array *inputs, int32_t input_count,
                                     const ferrule_array *outputs, int32_t output_count) {
  native_description found;
  TRY(native_describe(first, &self->settings, inputs, input_count, &found));
  ferrule_array *results = found.results;
  const int32_t count = found.result_count;
  const bool fits = output_count <= count;
  ferrule_status status = fits ? place_results(results, count, outputs, output_count) : FERRULE_OK;
  if (status == FERRULE_OK) {
    status = native_forward(found.plan, &self->settings, inputs, input_count,
                            fits ? results : outputs, fits ? count : output_count);
  }
  for (int32_t index = output_count; index < count; index++) free(results[index].data);
  free(results);
  return status;
}

static bool can_be_fitted(const ferrule_array *outputs, int32_t count) {
  for (int32_t index = 0; index < count; index++) {
    if (array_has_key(&outputs[index])) return false;
  }
  return true;
}

ferrule_status ftorch_forward(model *self, const native_plan *plan, const ferrule_array *inputs,
                              int32_t input_count, const ferrule_array *outputs,
                              int32_t output_count) {
  if (!self->ftorch.needs_fitting || !can_be_fitted(outputs, output_count)) {
    ferrule_status status =
        native_forward(plan, &self->settings, inputs, input_count, outputs, output_count);
    bool is_misfit = status == FERRULE_ERROR_SHAPE || status == FERRULE_ERROR_ARGUMENT;
    if (!is_misfit || !can_be_fitted(outputs, output_count)) return status;
    self->ftorch.needs_fitting = true;
  }
  return forward_fitted(self, plan, inputs, input_count, outputs, output_count);
}
