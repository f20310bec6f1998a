#include "probe.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/openmp.h"
#include "native.h"

ferrule_status ferrule_internal_plan_open(const void *bytes, int64_t size, void **plan) {
  native_plan *opened;
  TRY(native_open(bytes, (size_t)size, &opened));
  native_attach_state(opened, calloc(1, sizeof(native_state)));
  if (!native_attached_state(opened)) {
    native_close(opened);
    return fail_memory();
  }
  *plan = opened;
  return FERRULE_OK;
}

ferrule_status ferrule_internal_plan_set_slot(void *plan, const ferrule_array *value) {
  return state_set(native_attached_state(plan), value);
}

const ferrule_array *ferrule_internal_plan_slot(void *plan, const char *name) {
  return state_find(native_attached_state(plan), name);
}

ferrule_status ferrule_internal_plan_forward(void *plan, const ferrule_array *inputs,
                                             int32_t input_count, const ferrule_array *outputs,
                                             int32_t output_count) {
  const native_settings settings = {.name = "plan", .threads = 1};
  ferrule_status status =
      native_forward(plan, &settings, inputs, input_count, outputs, output_count);
  if (status != NATIVE_NOT_COVERED) return status;
  return native_explain(plan, &settings, inputs, input_count, outputs, output_count);
}

void ferrule_internal_plan_close(void *plan) {
  state_clear(native_attached_state(plan));
  free(native_attached_state(plan));
  native_close(plan);
}

int32_t ferrule_internal_plan_swap_threads(int32_t threads) {
  openmp_search();
  const openmp_runtime *openmp = openmp_current();
  if (!openmp) return threads;
  int32_t before = openmp->get_max_threads();
  openmp->set_num_threads(threads);
  return before;
}
