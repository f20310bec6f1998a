#include "deferred.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"

enum { FEWEST_RESULTS = 4, MOST_RESULTS = 64 };

typedef struct {
  dict_filler filler;
  unfinished work; /* in the model's list while it has a plan */
  model *model;    /* a reference, whose lock guards what follows */
  const native_plan *plan;
  native_settings settings;
  dict *inputs;  /* copies */
  dict *outputs; /* the tensors that are missing */
  uint64_t missing;
  ferrule_status status;
  char *failure;
} deferred;

static ferrule_status run(const deferred *self) {
  ferrule_array *inputs = dict_arrays(self->inputs), *outputs = dict_arrays(self->outputs);
  const ferrule_status status =
      inputs && outputs ? native_forward(self->plan, &self->settings, inputs, self->inputs->size,
                                         outputs, self->outputs->size)
                        : fail_memory();
  free(outputs);
  free(inputs);
  return status;
}

/* All at once: who takes one more is likely to go through them all. */
static void finish(unfinished *work) {
  deferred *self = (deferred *)((char *)work - offsetof(deferred, work));
  self->status = run(self);
  if (self->status != FERRULE_OK) self->failure = strdup(ferrule_error_message());
  self->plan = NULL;
}

static void leave_list(deferred *self) {
  unfinished **link = &self->model->unfinished;
  while (*link != &self->work) link = &(*link)->next;
  *link = self->work.next;
}

static ferrule_status fill(dict_filler *filler, int32_t index) {
  deferred *self = (deferred *)filler;
  const uint64_t asked = index < 0 ? UINT64_MAX : index < MOST_RESULTS ? UINT64_C(1) << index : 0;
  if (asked & ~self->model->taken_results) self->model->taken_results |= asked;
  if (!(asked & self->missing)) return FERRULE_OK;
  pthread_mutex_lock(&self->model->lock);
  if (self->plan) {
    leave_list(self);
    finish(&self->work);
  }
  pthread_mutex_unlock(&self->model->lock);
  if (self->status == FERRULE_OK) return FERRULE_OK;
  return self->failure ? fail(self->status, "%s", self->failure) : fail_memory();
}

static void discard(dict_filler *filler) {
  deferred *self = (deferred *)filler;
  if (self->missing) {
    pthread_mutex_lock(&self->model->lock);
    if (self->plan) leave_list(self);
    pthread_mutex_unlock(&self->model->lock);
  }
  object_release(self->inputs);
  object_release(self->outputs);
  object_release(self->model);
  free(self->failure);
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

static ferrule_status put_off(deferred *later, const ferrule_array *inputs, int32_t input_count,
                              const dict *results, uint64_t missing) {
  TRY(copy_inputs(inputs, input_count, &later->inputs));
  TRY(dict_new(&later->outputs));
  for (int32_t i = 0; i < results->size; i++) {
    const ferrule_internal_entry *entry = &results->entries[i];
    if (missing >> i & 1)
      TRY(dict_append(later->outputs, entry->key, object_retain(entry->tensor)));
  }
  later->missing = missing;
  pthread_mutex_lock(&later->model->lock);
  later->work = (unfinished){later->model->unfinished, finish};
  later->model->unfinished = &later->work;
  pthread_mutex_unlock(&later->model->lock);
  return FERRULE_OK;
}

ferrule_status forward_deferring(model *self, const native_plan *plan,
                                 const native_settings *settings, const ferrule_array *inputs,
                                 int32_t input_count, ferrule_array *outputs, dict *results) {
  int32_t count = results->size;
  /* Each change to a model has all that was put off computed first. */
  if (count >= FEWEST_RESULTS && count <= MOST_RESULTS && native_is_pure(plan) &&
      !self->generation && !self->captures) {
    deferred *later = malloc(sizeof *later);
    if (!later) return fail_memory();
    *later = (deferred){{fill, discard}, .model = object_retain(self), plan, *settings};
    results->filler = &later->filler;
    const uint64_t all = UINT64_MAX >> (MOST_RESULTS - count), taken = self->taken_results & all;
    if (taken && taken != all &&
        put_off(later, inputs, input_count, results, all & ~taken) == FERRULE_OK) {
      count = 0;
      for (int32_t i = 0; i < results->size; i++) {
        if (!(taken >> i & 1)) continue;
        outputs[count] = outputs[i];
        outputs[count++].key = results->entries[i].key;
      }
    }
  }
  return native_forward(plan, settings, inputs, input_count, outputs, count);
}
