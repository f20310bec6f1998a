/* Tensors to and from DLPack, with no copy and no Python. */
#include <stdatomic.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/error.h"
#include "devices.h"
#include "read_only.h"
#include "tensor.h"

/* The layout that version 1 of DLPack fixes. Its own header stays the user's to choose. */
typedef struct DLManagedTensorVersioned {
  uint32_t major, minor;
  void *context;
  void (*deleter)(struct DLManagedTensorVersioned *);
  uint64_t flags;
  void *data;
  int32_t device_type, device_index, rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *shape, *strides; /* strides count elements, and NULL means row-major */
  uint64_t byte_offset;
} managed_tensor;

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum { DL_ROCM = 10, DL_ROCM_HOST = 11 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_COMPLEX = 5, DL_BOOL = 6 };
enum { DL_READ_ONLY = 1 };

static const uint8_t type_codes[] = {
    [FERRULE_REAL16] = DL_FLOAT,       [FERRULE_REAL32] = DL_FLOAT,
    [FERRULE_REAL64] = DL_FLOAT,       [FERRULE_INT8] = DL_INT,
    [FERRULE_INT16] = DL_INT,          [FERRULE_INT32] = DL_INT,
    [FERRULE_INT64] = DL_INT,          [FERRULE_UINT8] = DL_UINT,
    [FERRULE_BOOL] = DL_BOOL,          [FERRULE_COMPLEX64] = DL_COMPLEX,
    [FERRULE_COMPLEX128] = DL_COMPLEX,
};

/* A process has GPUs of one make, which Ferrule calls CUDA, as torch does. DLPack does not. */
static atomic_bool has_taken_rocm;

static int32_t device_type_of(const ferrule_array *array) {
  if (array->device_type != FERRULE_CUDA) return DL_CPU;
  return has_taken_rocm || device_gpus_are_amds() ? DL_ROCM : DL_CUDA;
}

static ferrule_status find_dtype(const managed_tensor *managed, int32_t *dtype) {
  for (*dtype = FERRULE_REAL32; *dtype <= FERRULE_COMPLEX128; ++*dtype) {
    bool same = type_codes[*dtype] == managed->type_code && 8 * dtype_size(*dtype) == managed->bits;
    if (same && managed->lanes == 1) return FERRULE_OK;
  }
  return fail(FERRULE_ERROR_DTYPE,
              "The DLPack tensor has type code %d, %d bits and %d lanes. Convert it to one of "
              "Ferrule's dtypes.",
              managed->type_code, managed->bits, managed->lanes);
}

static ferrule_status describe(const managed_tensor *managed, ferrule_array *array) {
  if (managed->major != 1) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "The DLPack tensor has version %u. Pass a DLManagedTensorVersioned of version 1.",
                managed->major);
  }
  const int32_t type = managed->device_type;
  bool on_gpu = type == DL_CUDA || type == DL_CUDA_MANAGED || type == DL_ROCM;
  if (!on_gpu && type != DL_CPU && type != DL_CUDA_HOST && type != DL_ROCM_HOST) {
    return fail(FERRULE_ERROR_DEVICE,
                "The DLPack tensor has device type %d. Use host, CUDA or ROCm memory.", type);
  }
  int32_t dtype;
  TRY(find_dtype(managed, &dtype));
  char *data = managed->data ? (char *)managed->data + managed->byte_offset : NULL;
  TRY(ferrule_array_init(array, data, dtype, managed->rank, managed->shape));
  for (int32_t axis = 0; managed->strides && axis < array->rank; axis++) {
    array->strides[axis] = managed->strides[axis] * (int64_t)dtype_size(dtype);
  }
  if (on_gpu) has_taken_rocm = type == DL_ROCM;
  if (on_gpu) array->device_type = FERRULE_CUDA, array->device_index = managed->device_index;
  return FERRULE_OK;
}

static void call_deleter(void *pointer) {
  managed_tensor *managed = pointer;
  if (managed->deleter) managed->deleter(managed);
}

typedef struct {
  managed_tensor *managed;
  read_only_range range;
} read_only_loan;

static void end_loan(void *pointer) {
  read_only_loan *loan = pointer;
  read_only_remove(&loan->range);
  call_deleter(loan->managed);
  free(loan);
}

ferrule_status ferrule_tensor_from_dlpack(managed_tensor *managed, int32_t requires_grad,
                                          ferrule_tensor *result) {
  if (!managed) return fail_null("managed");
  ferrule_array array;
  tensor *self = NULL;
  TRY(describe(managed, &array));
  TRY(tensor_alias(&array, requires_grad, &self));
  self->is_read_only = managed->flags & DL_READ_ONLY;
  read_only_loan *loan = self->is_read_only ? malloc(sizeof *loan) : NULL;
  if (self->is_read_only && !loan) {
    object_release(self);
    return fail_memory();
  }
  ferrule_status status = handle_store(self, (uint64_t *)result);
  if (status != FERRULE_OK) {
    free(loan);
    return status;
  }
  if (loan) {
    loan->managed = managed;
    read_only_add(&loan->range, &array);
  }
  self->release_owned = loan ? end_loan : call_deleter;
  self->owned = loan ? (void *)loan : managed;
  return FERRULE_OK;
}

typedef struct {
  managed_tensor managed;
  int64_t strides[FERRULE_MAX_RANK];
} exported_tensor;

static void delete_exported(managed_tensor *managed) {
  object_release(managed->context);
  free(managed);
}

static ferrule_status export(tensor *self, exported_tensor *result) {
  ferrule_array *array = &self->array;
  int64_t size = (int64_t)dtype_size(array->dtype);
  bool fits = size > 0;
  for (int32_t axis = 0; fits && axis < array->rank; axis++) {
    result->strides[axis] = array->strides[axis] / size;
    fits = array->strides[axis] % size == 0;
  }
  if (!fits) {
    return fail(FERRULE_ERROR_DTYPE,
                "DLPack cannot describe this tensor's dtype or strides. Export the result of "
                "ferrule_tensor_to_host instead.");
  }
  result->managed = (managed_tensor){
      .major = 1,
      .context = self,
      .deleter = delete_exported,
      .flags = self->is_read_only ? DL_READ_ONLY : 0,
      .data = array->data,
      .device_type = device_type_of(array),
      .device_index = array->device_index,
      .rank = array->rank,
      .type_code = type_codes[array->dtype],
      .bits = (uint8_t)(8 * size),
      .lanes = 1,
      .shape = array->shape,
      .strides = result->strides,
  };
  return FERRULE_OK;
}

ferrule_status ferrule_tensor_to_dlpack(ferrule_tensor handle, managed_tensor **managed) {
  if (!managed) return fail_null("managed");
  tensor *self;
  TRY(handle_retain(handle.id, KIND_TENSOR, &self));
  exported_tensor *result = malloc(sizeof *result);
  ferrule_status status = result ? export(self, result) : fail_memory();
  if (status == FERRULE_OK) {
    *managed = &result->managed;
  } else {
    free(result);
    object_release(self);
  }
  return status;
}
