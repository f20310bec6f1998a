/* What can be asked of a loaded model, other than to run. A bundle answers without Python where
 * it can. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "model/model.h"
#include "python/runtime.h"
#include "tensor.h"

/* Until a bundle has a peer, there is no module to tune. */
static bool is_plan_alone(ferrule_model handle) {
  model *self;
  if (handle_enter(handle.id, KIND_MODEL, &self) != FERRULE_OK) return false;
  bool alone = !object_has_peer(self);
  handle_leave(handle.id);
  return alone;
}

ferrule_status ferrule_model_freeze(ferrule_model handle, const char *method) {
  if (!method || !*method) method = "forward";
  if (strcmp(method, "forward") == 0 && is_plan_alone(handle)) return FERRULE_OK;
  return runtime_call("model_freeze", "Ms", handle, method);
}

ferrule_status ferrule_model_disable_parameter_gradients(ferrule_model handle) {
  if (is_plan_alone(handle)) return FERRULE_OK;
  return runtime_call("model_disable_parameter_gradients", "M", handle);
}

ferrule_status ferrule_model_remap_devices(ferrule_model handle) {
  return is_plan_alone(handle) ? FERRULE_OK : runtime_call("model_remap_devices", "M", handle);
}

ferrule_status ferrule_model_metadata(ferrule_model handle, const char *key, const char **text,
                                      int64_t *size) {
  model *self;
  TRY(handle_retain(handle.id, KIND_MODEL, &self));
  ferrule_status status = files_metadata(&self->files, key, text, size);
  object_release(self);
  return status == NATIVE_NOT_COVERED
             ? runtime_call("model_metadata", "Ms>s", handle, key, text, size)
             : status;
}

ferrule_status ferrule_file_metadata(const char *path, const char *key, const char **text,
                                     int64_t *size) {
  if (!path) return fail_null("path");
  model_files files = {0};
  ferrule_status status = files_open(&files, path, true);
  if (status == FERRULE_OK && files.is_old_bundle && !files.entry) {
    status = bundle_adopt(path, files.original, &files.own);
    files.original = (bytes){0};
  }
  if (status == FERRULE_OK) status = files_metadata(&files, key, text, size);
  files_close(&files);
  return status == NATIVE_NOT_COVERED ? runtime_call("file_metadata", "ss>s", path, key, text, size)
                                      : status;
}

/* ---- Attributes. A bundle has the plain ones, as each function would read them. ---- */

/* Gives `take` the blob, while the model is held. NATIVE_NOT_COVERED if the runtime must answer. */
static ferrule_status ask_bundle(ferrule_model handle, const char *prefix, const char *key,
                                 ferrule_status take(bytes, void *, void *), void *result,
                                 void *more) {
  model *self;
  bytes value;
  TRY(handle_enter(handle.id, KIND_MODEL, &self));
  bool is_there = key && result && !object_has_peer(self) &&
                  bundle_find(files_main(&self->files), prefix, key, &value);
  ferrule_status status = is_there ? take(value, result, more) : NATIVE_NOT_COVERED;
  handle_leave(handle.id);
  return status;
}

static ferrule_status take_number(bytes value, void *result, void *unused) {
  (void)unused;
  if (value.size != sizeof(int64_t)) return NATIVE_NOT_COVERED;
  memcpy(result, value.data, value.size);
  return FERRULE_OK;
}

static ferrule_status take_text(bytes value, void *text, void *size) {
  return return_text((const char *)value.data, value.size, text, size);
}

static ferrule_status copy_to_tensor(const ferrule_array *values, void *result) {
  tensor *made;
  TRY(tensor_allocate(values, &made));
  array_copy(&made->array, values);
  return handle_store(made, result);
}

static ferrule_status take_tensor(bytes value, void *result, void *unused) {
  (void)unused;
  native_state packed = {0};
  TRY(state_unpack(&packed, value));
  const ferrule_status status =
      packed.count ? copy_to_tensor(&packed.entries->array, result) : NATIVE_NOT_COVERED;
  state_clear(&packed);
  return status;
}

/* The bundle has only the first value of a weight that has since been trained with no peer. */
static ferrule_status ask_learned(ferrule_model handle, const char *key, ferrule_tensor *result) {
  model *self;
  TRY(handle_retain(handle.id, KIND_MODEL, &self));
  pthread_mutex_lock(&self->attach_lock);
  const ferrule_array *learned = key && result ? state_find(&self->own_weights, key) : NULL;
  ferrule_status status = NATIVE_NOT_COVERED;
  if (learned && !object_has_peer(self)) {
    ferrule_array values = *learned;
    values.key = NULL;
    status = copy_to_tensor(&values, result);
  }
  pthread_mutex_unlock(&self->attach_lock);
  object_release(self);
  return status;
}

#define UNLESS_ANSWERED(status)                      \
  do {                                               \
    ferrule_status answer = status;                  \
    if (answer != NATIVE_NOT_COVERED) return answer; \
  } while (0)

ferrule_status ferrule_model_attribute_int(ferrule_model handle, const char *key, int64_t *value) {
  UNLESS_ANSWERED(ask_bundle(handle, "ferrule.int/", key, take_number, value, NULL));
  return runtime_call("attribute_int", "Ms>i", handle, key, value);
}

ferrule_status ferrule_model_attribute_real(ferrule_model handle, const char *key, double *value) {
  UNLESS_ANSWERED(ask_bundle(handle, "ferrule.real/", key, take_number, value, NULL));
  return runtime_call("attribute_real", "Ms>d", handle, key, value);
}

ferrule_status ferrule_model_attribute_text(ferrule_model handle, const char *key, int64_t index,
                                            const char **text, int64_t *size) {
  char prefix[48];
  snprintf(prefix, sizeof prefix, "ferrule.text/%" PRId64 "/", index);
  UNLESS_ANSWERED(ask_bundle(handle, prefix, key, take_text, text, size));
  return runtime_call("attribute_text", "Msi>s", handle, key, index, text, size);
}

ferrule_status ferrule_model_attribute_length(ferrule_model handle, const char *key,
                                              int64_t *length) {
  UNLESS_ANSWERED(ask_bundle(handle, "ferrule.length/", key, take_number, length, NULL));
  return runtime_call("attribute_length", "Ms>i", handle, key, length);
}

ferrule_status ferrule_model_attribute_tensor(ferrule_model handle, const char *key,
                                              ferrule_tensor *result) {
  UNLESS_ANSWERED(ask_learned(handle, key, result));
  UNLESS_ANSWERED(ask_bundle(handle, "ferrule.array/", key, take_tensor, result, NULL));
  return runtime_call("attribute_tensor", "Ms>T", handle, key, result);
}
