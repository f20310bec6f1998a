/* Computing with tensors, and training a model one call at a time. The runtime does the work. */
#include <stdlib.h>

#include "base/error.h"
#include "base/options.h"
#include "capture.h"
#include "dict.h"
#include "model/model.h"
#include "origins.h"
#include "python/runtime.h"

/* ---- Tensors ---- */

ferrule_status ferrule_tensor_requires_grad(ferrule_tensor handle, int32_t *flag) {
  if (!flag) return fail_null("flag");
  tensor *self;
  TRY(handle_enter(handle.id, KIND_TENSOR, &self));
  *flag = self->requires_grad;
  handle_leave(handle.id);
  return FERRULE_OK;
}

ferrule_status ferrule_tensor_format(ferrule_tensor handle, const char **text, int64_t *size) {
  return runtime_call("tensor_format", "T>s", handle, text, size);
}

ferrule_status ferrule_tensor_clone(ferrule_tensor handle, const char *device,
                                    ferrule_tensor *result) {
  return runtime_call("tensor_clone", "Ts>T", handle, device ? device : "", result);
}

ferrule_status ferrule_tensor_apply(const char *operation, ferrule_tensor first,
                                    ferrule_tensor second, ferrule_tensor *result) {
  option_word name = word_from(operation);
  return runtime_call("tensor_apply", "sVv>T", operation ? name.text : NULL, first, second, result);
}

ferrule_status ferrule_tensor_loss(const char *loss, ferrule_tensor input, ferrule_tensor target,
                                   const char *reduction, ferrule_tensor *result) {
  option_word name = word_from(loss), way = word_from(reduction);
  return runtime_call("tensor_loss", "sVVs>T", loss ? name.text : NULL, input, target,
                      reduction ? way.text : NULL, result);
}

void ferrule_internal_tensor_set_requires_grad(void *self, int32_t flag) {
  runtime_note_peer(self);
  ((tensor *)self)->requires_grad = flag;
}

ferrule_status ferrule_tensor_assign(ferrule_tensor target, ferrule_tensor source) {
  ferrule_array array;
  TRY(ferrule_tensor_describe(target, &array));
  TRY(tensors_check_writable(&target, 1));
  tensor *self;
  TRY(handle_enter(target.id, KIND_TENSOR, &self));
  ferrule_status status = runtime_call("tensor_assign", "pV", self, source);
  handle_leave(target.id);
  return status;
}

ferrule_status ferrule_tensor_untrack(ferrule_tensor handle) {
  tensor *self;
  TRY(handle_enter(handle.id, KIND_TENSOR, &self));
  ferrule_status status = runtime_call("tensor_untrack", "p", self);
  handle_leave(handle.id);
  return status;
}

ferrule_status ferrule_tensor_mark_written(ferrule_tensor handle) {
  TRY(tensors_check_writable(&handle, 1));
  tensor *self;
  TRY(handle_enter(handle.id, KIND_TENSOR, &self));
  if (self->origin && !object_has_peer(self)) {
    tensor_leave_graph(self);
    self->requires_grad = false;
  }
  bool matters = self->model || (self->requires_grad && object_has_peer(self));
  ferrule_status status = matters ? runtime_call("tensor_mark_written", "p", self) : FERRULE_OK;
  handle_leave(handle.id);
  return status;
}

ferrule_status ferrule_tensor_backward(ferrule_tensor handle, ferrule_tensor outer_gradient,
                                       int32_t retain_graph) {
  tensor *self = NULL, *seed = NULL;
  ferrule_status status = handle_retain(handle.id, KIND_TENSOR, &self);
  if (status == FERRULE_OK && outer_gradient.id) {
    status = handle_retain(outer_gradient.id, KIND_TENSOR, &seed);
  }
  if (status == FERRULE_OK && !origin_backward(self, seed, retain_graph, &status)) {
    status = runtime_call("tensor_backward", "pti", self, outer_gradient, (int64_t)retain_graph);
  }
  object_release(seed);
  object_release(self);
  return status;
}

ferrule_status ferrule_tensor_gradient(ferrule_tensor handle, ferrule_tensor *gradient) {
  tensor *self;
  TRY(handle_retain(handle.id, KIND_TENSOR, &self));
  ferrule_status status;
  if (!origin_read_gradient(self, gradient, &status)) {
    status = runtime_call("tensor_gradient", "T>T", handle, gradient);
  }
  object_release(self);
  return status;
}

ferrule_status ferrule_tensor_zero_gradient(ferrule_tensor handle) {
  tensor *self;
  TRY(handle_enter(handle.id, KIND_TENSOR, &self));
  bool is_done = origin_zero_gradient(self);
  handle_leave(handle.id);
  return is_done ? FERRULE_OK : runtime_call("tensor_zero_gradient", "T", handle);
}

/* ---- Models ----
 * These pass the model by address: the runtime must have it to itself, which "M" does not allow. */

static ferrule_status require_tensors(const dict *list, const char *role) {
  for (int32_t index = 0; index < list->size; index++) {
    if (list->entries[index].tensor) continue;
    return fail(FERRULE_ERROR_HANDLE, "The handle of %s %d is null. Create the tensor first.", role,
                index + 1);
  }
  return FERRULE_OK;
}

/* The caller releases `*self`, also on failure. */
static ferrule_status retain_with_peer(ferrule_model handle, model **self) {
  TRY(handle_retain(handle.id, KIND_MODEL, self));
  (*self)->tracks_weights = true;
  return model_attach_peer(*self);
}

static ferrule_status forward_tensors(model *self, const dict *inputs, const dict *outputs,
                                      bool keep_graph, bool training) {
  TRY(require_tensors(outputs, "output"));
  for (int32_t index = 0; index < outputs->size; index++) {
    TRY(tensor_check_writable(outputs->entries[index].tensor));
  }
  if (self->native_only) {
    return fail(FERRULE_ERROR_ENGINE,
                "%s: the native engine was asked for, but it can neither keep a graph nor run in "
                "training mode. Load with engine=\"auto\", or unset FERRULE_ENGINE.",
                self->settings.name);
  }
  ferrule_array *arrays = malloc(((size_t)outputs->size + 1) * sizeof *arrays);
  if (!arrays) return fail_memory();
  for (int32_t index = 0; index < outputs->size; index++) {
    arrays[index] = ((tensor *)outputs->entries[index].tensor)->array;
  }
  profile_mark start = profiling() ? profile_now() : (profile_mark){0};
  capture *watch = self->captures ? capture_tensors(self, "forward", inputs) : NULL;
  ferrule_status status =
      runtime_call("model_forward_tensors", "ppEpWii#", self, inputs->entries, inputs->entries,
                   inputs->size, outputs->entries, arrays, outputs->size, (int64_t)keep_graph,
                   (int64_t)training, self->settings.threads);
  if (watch) capture_end(watch, status, arrays, outputs->size);
  free(arrays);
  TRY(status);
  self->last_call = RAN_BEYOND_PLANS;
  if (start.nanoseconds) model_profile(self, start, "forward", false);
  return FERRULE_OK;
}

ferrule_status ferrule_model_forward_tensors(ferrule_model handle, const ferrule_tensor *inputs,
                                             int32_t input_count, const ferrule_tensor *outputs,
                                             int32_t output_count, int32_t keep_graph,
                                             int32_t training) {
  model *self = NULL;
  dict *sources = NULL, *targets = NULL;
  ferrule_status status = retain_with_peer(handle, &self);
  if (status == FERRULE_OK) status = dict_from_list(inputs, input_count, &sources);
  if (status == FERRULE_OK) status = dict_from_list(outputs, output_count, &targets);
  if (status == FERRULE_OK) status = forward_tensors(self, sources, targets, keep_graph, training);
  object_release(targets);
  object_release(sources);
  object_release(self);
  return status;
}

ferrule_status ferrule_model_parameters(ferrule_model handle, ferrule_dict *parameters) {
  model *self = NULL;
  dict *found = NULL;
  ferrule_status status = retain_with_peer(handle, &self);
  if (status == FERRULE_OK) status = dict_new(&found);
  if (status == FERRULE_OK) status = runtime_call("model_parameters", "pp", self, found);
  if (status == FERRULE_OK) {
    for (int32_t index = 0; index < found->size; index++) {
      ((tensor *)found->entries[index].tensor)->model = object_retain(self);
    }
    status = handle_store(object_retain(found), (uint64_t *)parameters);
  }
  object_release(found);
  object_release(self);
  return status;
}

ferrule_status ferrule_model_save(ferrule_model handle, const char *path) {
  model *self = NULL;
  ferrule_status status = retain_with_peer(handle, &self);
  if (status == FERRULE_OK) status = runtime_call("model_save", "ps", self, path);
  object_release(self);
  return status;
}

/* ---- Optimizers ---- */

typedef struct {
  object base;
  dict *parameters; /* which keep their models alive */
} optimizer;

static void clear(object *base) { object_release(((optimizer *)base)->parameters); }

ferrule_status ferrule_optimizer_create(const ferrule_tensor *parameters, int32_t parameter_count,
                                        const ferrule_setting *settings, int32_t setting_count,
                                        ferrule_optimizer *result) {
  TRY(check_list(settings, setting_count, "settings"));
  optimizer *self = object_new(KIND_OPTIMIZER, sizeof(optimizer), clear);
  if (!self) return fail_memory();
  ferrule_status status = dict_from_list(parameters, parameter_count, &self->parameters);
  if (status == FERRULE_OK) status = require_tensors(self->parameters, "parameter");
  if (status == FERRULE_OK) status = tensors_check_writable(parameters, parameter_count);
  if (status == FERRULE_OK) {
    status = runtime_call("optimizer_create", "pEpi", self, self->parameters->entries,
                          self->parameters->size, settings, (int64_t)setting_count);
  }
  if (status != FERRULE_OK) {
    object_release(self);
    return status;
  }
  runtime_note_peer(self);
  return handle_store(self, (uint64_t *)result);
}

ferrule_status ferrule_optimizer_step(ferrule_optimizer handle) {
  return runtime_call("optimizer_step", "O", handle);
}

ferrule_status ferrule_optimizer_zero_gradients(ferrule_optimizer handle) {
  return runtime_call("optimizer_zero_gradients", "O", handle);
}

ferrule_status ferrule_optimizer_release(ferrule_optimizer *handle) {
  return handle_release((uint64_t *)handle, KIND_OPTIMIZER);
}
