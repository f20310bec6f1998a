#include "origins.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "derivatives.h"
#include "for_python.h"
#include "native/fpguard.h"

typedef struct {
  object base;
  model *model;
  uint32_t generation; /* the model's, at the time */
  dict *inputs;
  dict *values;  /* copies of the inputs, whose memory may be the caller's */
  dict *results; /* their keys alone */
} origin;

/* Guards every tensor's `gradient`. */
static pthread_mutex_t gradients_lock = PTHREAD_MUTEX_INITIALIZER;

static tensor *input_of(const dict *inputs, int32_t index) { return inputs->entries[index].tensor; }

bool origin_is_needed(const dict *inputs) {
  for (int32_t index = 0; index < inputs->size; index++) {
    if (input_of(inputs, index)->requires_grad) return true;
  }
  return false;
}

bool origin_can_track(model *self, const dict *inputs) {
  for (int32_t index = 0; index < inputs->size; index++) {
    const tensor *input = input_of(inputs, index);
    if (!input->requires_grad) continue;
    bool is_wide = input->array.dtype == FERRULE_REAL32 || input->array.dtype == FERRULE_REAL64;
    if (object_has_peer(input) || input->origin || !is_wide) return false;
  }
  return !self->tracks_weights;
}

static void clear(object *base) {
  origin *self = (origin *)base;
  object_release(self->results);
  object_release(self->values);
  object_release(self->inputs);
  object_release(self->model);
}

static ferrule_status copy_of(const tensor *source, tensor **copy) {
  TRY(tensor_allocate(&source->array, copy));
  array_copy(&(*copy)->array, &source->array);
  return FERRULE_OK;
}

static ferrule_status fill(origin *self, const dict *inputs, const dict *results) {
  TRY(dict_new(&self->inputs));
  TRY(dict_new(&self->values));
  TRY(dict_new(&self->results));
  for (int32_t index = 0; index < inputs->size; index++) {
    tensor *input = input_of(inputs, index), *copy;
    TRY(dict_append(self->inputs, NULL, input->requires_grad ? object_retain(input) : NULL));
    TRY(copy_of(input, &copy));
    TRY(dict_append(self->values, inputs->entries[index].key, copy));
  }
  for (int32_t index = 0; index < results->size; index++) {
    TRY(dict_append(self->results, results->entries[index].key, NULL));
  }
  for (int32_t index = 0; index < results->size; index++) {
    tensor *result = results->entries[index].tensor;
    if (!dtype_is_real(result->array.dtype)) continue;
    result->origin = object_retain(self);
    result->place = index;
    result->requires_grad = true;
  }
  return FERRULE_OK;
}

ferrule_status origin_record(model *of, const dict *inputs, const dict *results) {
  if (!origin_is_needed(inputs)) return FERRULE_OK;
  origin *self = object_new(KIND_ORIGIN, sizeof(origin), clear);
  if (!self) return fail_memory();
  self->model = object_retain(of);
  self->generation = of->generation;
  ferrule_status status = fill(self, inputs, results);
  object_release(self);
  return status;
}

/* ---- Backward ---- */

/* Gradients without keys go to the first real inputs, so some may be made that nobody wants. */
static bool needs_gradient(const origin *self, int32_t index) {
  if (input_of(self->inputs, index)) return true;
  if (self->values->entries[index].key) return false;
  for (int32_t later = index + 1; later < self->inputs->size; later++) {
    if (input_of(self->inputs, later) && !self->values->entries[later].key) {
      return dtype_is_real(input_of(self->values, index)->array.dtype);
    }
  }
  return false;
}

static ferrule_status differentiate(const origin *self, ferrule_model handle,
                                    derivative_call *call) {
  model_call outer;
  TRY(begin(&outer, handle));
  native_settings settings = outer.self->settings;
  settings.reversed = false;
  call->settings = &settings;
  ferrule_status status =
      outer.self->generation == self->generation
          ? model_differentiate(&outer, call)
          : fail(FERRULE_ERROR_MODEL,
                 "%s: the model has changed since it gave this result. Run it again first.",
                 settings.name);
  return end(&outer, "backward", status);
}

/* `arrays` has room for two for each input. */
static ferrule_status find_gradients(const origin *self, ferrule_array seed, ferrule_array *arrays,
                                     dict *gradients) {
  const int32_t count = self->values->size;
  derivative_call call = {
      FERRULE_INTERNAL_GRADIENT, {arrays, count}, {&seed, 1}, .derivatives = {arrays + count, 0}};
  for (int32_t index = 0; index < count; index++) {
    arrays[index] = input_of(self->values, index)->array;
    arrays[index].key = self->values->entries[index].key;
    tensor *gradient = NULL;
    if (needs_gradient(self, index)) TRY(tensor_allocate(&arrays[index], &gradient));
    TRY(dict_append(gradients, NULL, gradient));
    if (!gradient) continue;
    arrays[count + call.derivatives.count] = gradient->array;
    arrays[count + call.derivatives.count++].key = arrays[index].key;
  }
  ferrule_model handle = {self->model->id};
  model *live;
  if (handle_enter(handle.id, KIND_MODEL, &live) == FERRULE_OK) {
    handle_leave(handle.id);
    return differentiate(self, handle, &call);
  }
  /* A graph outlives the handle of its model. */
  handle.id = 0;
  TRY(handle_store(object_retain(self->model), &handle.id));
  ferrule_status status = differentiate(self, handle, &call);
  handle_release(&handle.id, KIND_MODEL);
  return status;
}

/* The caller releases `*gradients`, also on failure. It has an entry for each input. */
static ferrule_status gradients_of(const origin *self, int32_t place, const ferrule_array *seed,
                                   dict **gradients) {
  TRY(dict_new(gradients));
  ferrule_array *arrays = malloc(2 * (size_t)self->values->size * sizeof *arrays), keyed = *seed;
  if (!arrays) return fail_memory();
  keyed.key = self->results->entries[place].key;
  ferrule_status status = find_gradients(self, keyed, arrays, *gradients);
  free(arrays);
  return status;
}

static void accumulate(tensor *leaf, tensor *gradient) {
  if (!leaf->gradient) {
    leaf->gradient = object_retain(gradient);
    return;
  }
  void *total = ((tensor *)leaf->gradient)->array.data;
  const void *more = gradient->array.data;
  for (int64_t i = 0, count = array_elements(&gradient->array); i < count; i++) {
    if (gradient->array.dtype == FERRULE_REAL32) {
      ((float *)total)[i] += ((const float *)more)[i];
    } else {
      ((double *)total)[i] += ((const double *)more)[i];
    }
  }
}

static bool is_in_c(const tensor *result) {
  const origin *from = (const origin *)result->origin;
  if (!from || object_has_peer(result) || result->is_spent) return false;
  for (int32_t index = 0; index < from->inputs->size; index++) {
    if (input_of(from->inputs, index) && object_has_peer(input_of(from->inputs, index))) {
      return false;
    }
  }
  return true;
}

bool origin_backward(tensor *result, tensor *outer, bool retain_graph, ferrule_status *status) {
  double one = 1;
  ferrule_array seed = outer ? outer->array : result->array;
  if (!outer) {
    seed.data = &one;
    seed.dtype = FERRULE_REAL64;
  }
  bool fits = (seed.dtype == FERRULE_REAL32 || seed.dtype == FERRULE_REAL64) &&
              seed.device_type == FERRULE_CPU && (outer || array_elements(&seed) == 1) &&
              array_has_shape(&seed, result->array.rank, result->array.shape, false);
  if (!fits || !is_in_c(result)) return false;
  const origin *from = (const origin *)result->origin;
  dict *gradients = NULL;
  *status = gradients_of(from, result->place, &seed, &gradients);
  if (*status == FERRULE_OK) {
    fp_state host = fp_enter();
    pthread_mutex_lock(&gradients_lock);
    for (int32_t index = 0; index < gradients->size; index++) {
      tensor *leaf = input_of(from->inputs, index);
      if (leaf) accumulate(leaf, input_of(gradients, index));
    }
    pthread_mutex_unlock(&gradients_lock);
    fp_leave(host);
    result->is_spent = !retain_graph;
  }
  object_release(gradients);
  return true;
}

bool origin_read_gradient(tensor *leaf, ferrule_tensor *gradient, ferrule_status *status) {
  tensor *copy = NULL;
  pthread_mutex_lock(&gradients_lock);
  bool is_here = leaf->gradient && !object_has_peer(leaf);
  if (is_here) *status = copy_of((tensor *)leaf->gradient, &copy);
  pthread_mutex_unlock(&gradients_lock);
  if (copy) *status = handle_store(copy, (uint64_t *)gradient);
  return is_here;
}

bool origin_zero_gradient(tensor *leaf) {
  if (object_has_peer(leaf) || leaf->origin) return false;
  pthread_mutex_lock(&gradients_lock);
  const ferrule_array *total = leaf->gradient ? &((tensor *)leaf->gradient)->array : NULL;
  if (total) memset(total->data, 0, (size_t)array_elements(total) * dtype_size(total->dtype));
  pthread_mutex_unlock(&gradients_lock);
  return true;
}

/* ---- For Python ---- */

void ferrule_internal_tensor_history(void *pointer, ferrule_internal_history *history) {
  const tensor *self = pointer;
  const origin *from = (const origin *)self->origin;
  *history = (ferrule_internal_history){.place = self->place, .is_spent = self->is_spent};
  pthread_mutex_lock(&gradients_lock);
  if (self->gradient) history->gradient = &((tensor *)self->gradient)->array;
  pthread_mutex_unlock(&gradients_lock);
  if (!from) return;
  history->origin = object_retain(self->origin);
  history->inputs = from->inputs->entries;
  history->input_count = from->inputs->size;
}

ferrule_status ferrule_internal_origin_backward(void *pointer, int32_t place,
                                                const ferrule_array *seed,
                                                const ferrule_array *targets) {
  const origin *self = pointer;
  dict *gradients = NULL;
  ferrule_status status = gradients_of(self, place, seed, &gradients);
  for (int32_t index = 0; status == FERRULE_OK && index < gradients->size; index++) {
    if (input_of(self->inputs, index)) array_copy(targets++, &input_of(gradients, index)->array);
  }
  object_release(gradients);
  return status;
}

void ferrule_internal_origin_release(void *self) { object_release(self); }
