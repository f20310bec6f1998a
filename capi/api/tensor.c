#include "tensor.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "devices.h"
#include "python/bridge.h"
#include "python/runtime.h"
#include "read_only.h"

void tensor_leave_graph(tensor *self) {
  object_release(self->origin);
  object_release(self->gradient);
  self->origin = self->gradient = NULL;
  self->is_spent = false;
}

static void clear(object *base) {
  tensor *self = (tensor *)base;
  if (self->owned) self->release_owned(self->owned);
  object_release(self->model);
  tensor_leave_graph(self);
}

/* Whether its memory is from tensor_allocate and nothing in Python has seen it. */
static bool has_private_memory(tensor *self) { return self->owned && self->release_owned == free; }

static tensor *tensor_new(const ferrule_array *array, bool requires_grad) {
  tensor *self = object_new(KIND_TENSOR, sizeof(tensor), clear);
  if (!self) return NULL;
  self->array =
      (ferrule_array){array->data,         NULL, array->dtype, array->rank, array->device_type,
                      array->device_index, {0},  {0}};
  memcpy(self->array.shape, array->shape, (size_t)array->rank * sizeof(int64_t));
  memcpy(self->array.strides, array->strides, (size_t)array->rank * sizeof(int64_t));
  self->requires_grad = requires_grad;
  return self;
}

ferrule_status tensor_allocate(const ferrule_array *like, tensor **result) {
  tensor *self = tensor_new(like, false);
  size_t bytes = (size_t)array_elements(like) * dtype_size(like->dtype);
  void *memory = self ? malloc(bytes ? bytes : 1) : NULL;
  if (!memory) {
    object_release(self);
    return fail_memory();
  }
  self->owned = self->array.data = memory;
  self->release_owned = free;
  self->array.device_type = FERRULE_CPU;
  self->array.device_index = 0;
  array_set_contiguous(&self->array);
  *result = self;
  return FERRULE_OK;
}

void *ferrule_internal_tensor_new(const ferrule_array *array, int32_t requires_grad) {
  tensor *self = tensor_new(array, requires_grad);
  if (!self) return NULL;
  self->is_read_only = read_only_holds(array->data);
  runtime_note_peer(self);
  return self;
}

const ferrule_array *ferrule_internal_tensor_plain(void *pointer) {
  tensor *self = pointer;
  bool is_plain = !self->owned && !self->requires_grad && !object_has_peer(self) &&
                  self->array.device_type == FERRULE_CPU;
  return is_plain ? &self->array : NULL;
}

ferrule_status tensor_check_writable(const tensor *self) {
  if (!self->is_read_only) return FERRULE_OK;
  return fail(
      FERRULE_ERROR_ARGUMENT,
      "The tensor is read-only, by the flag of the DLPack tensor whose memory it has. Write "
      "to the result of ferrule_tensor_clone instead.");
}

ferrule_status tensors_check_writable(const ferrule_tensor *handles, int32_t count) {
  for (int32_t index = 0; index < count; index++) {
    tensor *self;
    TRY(handle_enter(handles[index].id, KIND_TENSOR, &self));
    ferrule_status status = tensor_check_writable(self);
    handle_leave(handles[index].id);
    TRY(status);
  }
  return FERRULE_OK;
}

const ferrule_array *ferrule_internal_tensor_adopt(void *pointer, int32_t *requires_grad,
                                                   void **owned, void (**release)(void *)) {
  tensor *self = pointer;
  runtime_note_peer(self);
  *requires_grad = self->requires_grad;
  *owned = atomic_exchange(&self->owned, NULL);
  *release = self->release_owned;
  return &self->array;
}

static ferrule_status check_differentiable(const ferrule_array *array, int32_t requires_grad) {
  int32_t dtype = array->dtype;
  if (!requires_grad || dtype < FERRULE_INT8 || dtype > FERRULE_BOOL) return FERRULE_OK;
  return fail(FERRULE_ERROR_DTYPE,
              "A tensor of %s cannot require gradients. Use a real type, or drop requires_grad.",
              dtype_name(dtype));
}

ferrule_status tensor_alias(const ferrule_array *array, bool requires_grad, tensor **result) {
  TRY(array_validate(array, "array", 0));
  TRY(check_differentiable(array, requires_grad));
  *result = tensor_new(array, requires_grad);
  return *result ? FERRULE_OK : fail_memory();
}

ferrule_status ferrule_tensor_borrow(const ferrule_array *array, int32_t requires_grad,
                                     ferrule_tensor *result) {
  tensor *self = NULL;
  TRY(tensor_alias(array, requires_grad, &self));
  return handle_store(self, (uint64_t *)result);
}

/* Whether `array` can be copied over the tensor with nobody else noticing. */
static bool is_reusable(tensor *self, const ferrule_array *array) {
  return has_private_memory(self) && self->base.references == 1 &&
         self->array.dtype == array->dtype && self->array.rank == array->rank &&
         array_is_contiguous(array) &&
         memcmp(self->array.shape, array->shape, (size_t)array->rank * sizeof(int64_t)) == 0;
}

ferrule_status ferrule_tensor_copy(const ferrule_array *array, int32_t requires_grad,
                                   ferrule_tensor *result) {
  TRY(array_validate(array, "array", 0));
  TRY(check_differentiable(array, requires_grad));
  if (!result) return fail_null("tensor");
  if (array->device_type != FERRULE_CPU) {
    return fail(FERRULE_ERROR_DEVICE, "Only host arrays are copied. Borrow a device array.");
  }
  tensor *self;
  if (result->id && handle_enter(result->id, KIND_TENSOR, &self) == FERRULE_OK) {
    bool reused = is_reusable(self, array);
    if (reused) {
      array_copy(&self->array, array);
      tensor_leave_graph(self);
      self->requires_grad = requires_grad;
    }
    handle_leave(result->id);
    if (reused) return FERRULE_OK;
  }
  TRY(tensor_allocate(array, &self));
  array_copy(&self->array, array);
  self->requires_grad = requires_grad;
  return handle_store(self, &result->id);
}

ferrule_status ferrule_tensor_describe(ferrule_tensor handle, ferrule_array *array) {
  if (!array) return fail_null("array");
  tensor *self;
  TRY(handle_enter(handle.id, KIND_TENSOR, &self));
  bool describable = self->array.dtype != 0;
  if (describable) *array = self->array;
  handle_leave(handle.id);
  if (describable) return FERRULE_OK;
  return fail(
      FERRULE_ERROR_DTYPE,
      "The tensor has a dtype or layout that no array can describe. Make the model return a "
      "dense tensor of a standard type.");
}

ferrule_status ferrule_tensor_read(ferrule_tensor handle, const ferrule_array *array) {
  TRY(array_validate(array, "array", 0));
  tensor *self;
  TRY(handle_enter(handle.id, KIND_TENSOR, &self));
  const ferrule_array *source = &self->array;
  /* Borrowed memory may overlap the target, which only the runtime allows for. */
  bool plain = has_private_memory(self) && source->dtype == array->dtype &&
               array->device_type == FERRULE_CPU;
  ferrule_status status = plain ? array_check_output("tensor", false, 0, array, source->dtype,
                                                     source->rank, source->shape)
                                : runtime_call("tensor_read", "TA", handle, array, 1);
  if (plain && status == FERRULE_OK) array_copy(array, source);
  handle_leave(handle.id);
  return status;
}

ferrule_status ferrule_tensor_to_host(ferrule_tensor handle, ferrule_tensor *result) {
  tensor *self;
  TRY(handle_retain(handle.id, KIND_TENSOR, &self));
  if (self->array.dtype && self->array.device_type == FERRULE_CPU &&
      array_is_contiguous(&self->array)) {
    return handle_store(self, (uint64_t *)result);
  }
  object_release(self);
  return runtime_call("tensor_to_host", "T>T", handle, result);
}

ferrule_status ferrule_tensor_detach(ferrule_tensor handle, const char *device,
                                     int32_t requires_grad, ferrule_tensor *result) {
  option_word requested = device_requested(device);
  device = requested.text;
  tensor *self;
  TRY(handle_enter(handle.id, KIND_TENSOR, &self));
  bool plain = !self->owned && !object_has_peer(self) && self->array.device_type == FERRULE_CPU &&
               device_is_host(device);
  ferrule_status status = plain ? ferrule_tensor_borrow(&self->array, requires_grad, result)
                                : runtime_call("tensor_detach", "Tsi>T", handle, device,
                                               (int64_t)requires_grad, result);
  handle_leave(handle.id);
  return status;
}

ferrule_status ferrule_tensor_item(ferrule_tensor handle, double *value) {
  ferrule_array array;
  TRY(ferrule_tensor_describe(handle, &array));
  bool plain = value && array.device_type == FERRULE_CPU && array_elements(&array) == 1;
  if (plain && array.dtype == FERRULE_REAL64) {
    memcpy(value, array.data, sizeof *value);
  } else if (plain && array.dtype == FERRULE_REAL32) {
    float narrow;
    memcpy(&narrow, array.data, sizeof narrow);
    *value = narrow;
  } else {
    return runtime_call("tensor_item", "T>d", handle, value);
  }
  return FERRULE_OK;
}

ferrule_status ferrule_tensor_narrow(ferrule_tensor handle, int64_t axis, int64_t start,
                                     int64_t length, ferrule_tensor *result) {
  return runtime_call("tensor_narrow", "Tiii>T", handle, axis, start, length, result);
}

ferrule_status ferrule_tensor_expand(ferrule_tensor handle, int64_t axis, int64_t extent,
                                     ferrule_tensor *result) {
  return runtime_call("tensor_expand", "Tii>T", handle, axis, extent, result);
}

ferrule_status ferrule_tensor_weighted_sum(ferrule_tensor values, ferrule_tensor weights,
                                           ferrule_tensor *result) {
  return runtime_call("tensor_weighted_sum", "TT>T", values, weights, result);
}

ferrule_status ferrule_tensor_release(ferrule_tensor *handle) {
  return handle_release((uint64_t *)handle, KIND_TENSOR);
}
