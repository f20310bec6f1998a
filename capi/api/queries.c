/* What can be asked of a loaded model, other than to run. A bundle answers without Python where
 * it can. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "model.h"
#include "python/runtime.h"

/* Until a bundle has a peer, there is no module to tune and no state. */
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
  TRY(handle_enter(handle.id, KIND_MODEL, &self));
  ferrule_status status = self->bundle.data
                              ? bundle_metadata(self->settings.name, self->bundle, key, text, size)
                              : runtime_call("model_metadata", "Ms>s", handle, key, text, size);
  handle_leave(handle.id);
  return status;
}

ferrule_status ferrule_file_metadata(const char *path, const char *key, const char **text,
                                     int64_t *size) {
  if (!path) return fail_null("path");
  bytes bundle;
  TRY(bundle_read(path, &bundle));
  if (!bundle.data) return runtime_call("file_metadata", "ss>s", path, key, text, size);
  ferrule_status status = bundle_metadata(path, bundle, key, text, size);
  free((void *)bundle.data);
  return status;
}

ferrule_status ferrule_model_attribute_int(ferrule_model handle, const char *key, int64_t *value) {
  return runtime_call("attribute_int", "Ms>i", handle, key, value);
}

ferrule_status ferrule_model_attribute_real(ferrule_model handle, const char *key, double *value) {
  return runtime_call("attribute_real", "Ms>d", handle, key, value);
}

ferrule_status ferrule_model_attribute_text(ferrule_model handle, const char *key, int64_t index,
                                            const char **text, int64_t *size) {
  return runtime_call("attribute_text", "Msi>s", handle, key, index, text, size);
}

ferrule_status ferrule_model_attribute_length(ferrule_model handle, const char *key,
                                              int64_t *length) {
  return runtime_call("attribute_length", "Ms>i", handle, key, length);
}

ferrule_status ferrule_model_attribute_tensor(ferrule_model handle, const char *key,
                                              ferrule_tensor *result) {
  return runtime_call("attribute_tensor", "Ms>T", handle, key, result);
}

ferrule_status ferrule_model_save_state(ferrule_model handle, const char *path) {
  return runtime_call("model_save_state", "Ms", handle, path);
}

ferrule_status ferrule_model_restore_state(ferrule_model handle, const char *path) {
  return runtime_call("model_restore_state", "Ms", handle, path);
}

ferrule_status ferrule_model_reset_state(ferrule_model handle) {
  return is_plan_alone(handle) ? FERRULE_OK : runtime_call("model_reset_state", "M", handle);
}
