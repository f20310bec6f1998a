/* Lets the compiler fill a store, and try a plan before it is used. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/openmp.h"
#include "for_python.h"
#include "store.h"

void *ferrule_internal_store_new(void) { return calloc(1, sizeof(store)); }

void ferrule_internal_store_free(void *self) {
  store_forget(self);
  free(self);
}

ferrule_status ferrule_internal_store_add_weight(void *self, const ferrule_array *weight) {
  return store_add_weight(self, weight);
}

ferrule_status ferrule_internal_store_add_packer(void *self, const void *packer, size_t size) {
  return store_add_packer(self, (bytes){packer, size});
}

ferrule_status ferrule_internal_store_read_form(void *self, const char *name, const void **data,
                                                size_t *size) {
  bytes content;
  TRY(store_read_form(self, name, &content));
  *data = content.data;
  *size = content.size;
  return FERRULE_OK;
}

typedef struct {
  native_state state;
  native_plan *plan;
} trial;

void ferrule_internal_plan_close(void *pointer) {
  trial *self = pointer;
  native_close(self->plan);
  state_clear(&self->state);
  free(self);
}

ferrule_status ferrule_internal_plan_open(void *forms, const void *content, size_t size,
                                          void **plan) {
  trial *self = calloc(1, sizeof *self);
  if (!self) return fail_memory();
  const bytes whole = {content, size};
  const ferrule_status status =
      forms ? store_open_copy(forms, &self->state, whole, &self->plan)
            : native_open(whole, &(native_links){.state = &self->state}, &self->plan);
  if (status == FERRULE_OK) {
    *plan = self;
  } else {
    free(self);
  }
  return status;
}

ferrule_status ferrule_internal_plan_set_slot(void *self, const ferrule_array *value) {
  return state_set(&((trial *)self)->state, value);
}

const ferrule_array *ferrule_internal_plan_slot(void *self, const char *name) {
  return state_find(&((trial *)self)->state, name);
}

ferrule_status ferrule_internal_plan_forward(void *self, const ferrule_array *inputs,
                                             int32_t input_count, const ferrule_array *outputs,
                                             int32_t output_count) {
  const native_plan *plan = ((trial *)self)->plan;
  const native_settings settings = {.name = "plan", .threads = 1, .halo = &(halo_call){0}};
  ferrule_status status =
      native_forward(plan, &settings, inputs, input_count, outputs, output_count);
  if (status == NATIVE_NOT_COVERED)
    status = native_explain(plan, &settings, inputs, input_count, outputs, output_count);
  return status == NATIVE_NOT_COVERED ? fail(FERRULE_ERROR_ENGINE, "The plan is for other inputs.")
                                      : status;
}

int32_t ferrule_internal_plan_swap_threads(int32_t threads) {
  openmp_search();
  const openmp_runtime *openmp = openmp_current();
  if (!openmp) return threads;
  int32_t before = openmp->get_max_threads();
  openmp->set_num_threads(threads);
  return before;
}
