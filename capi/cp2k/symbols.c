/* The C functions under CP2K's `torch_api`, on Ferrule. `ferrule cp2k` preloads them, so that they
 * take the place of those that call libtorch. docs/cp2k.md says what each does. */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

#pragma GCC visibility push(default)

_Static_assert(sizeof(ferrule_tensor) == sizeof(void *), "CP2K keeps a handle in a pointer");

enum { TEXT_LENGTH = 80 };

static _Atomic(const char *) active_device = "auto";

#define MUST(call) (check_host(), must(call, __func__))

static void must(ferrule_status status, const char *function) {
  if (status != FERRULE_OK) stop(function, ferrule_error_message());
}

/* CP2K passes whatever its variable held, which is no handle to release. */
#define FRESH(handle) ((handle)->id = 0, (handle))

/* ---- Tensors ---- */

static ferrule_status from_array(ferrule_status make(const ferrule_array *, int32_t,
                                                     ferrule_tensor *),
                                 ferrule_tensor *tensor, bool requires_grad, int32_t dtype,
                                 int rank, const int64_t *sizes, void *data) {
  ferrule_array array;
  ferrule_status status = ferrule_array_init(&array, data, dtype, rank, sizes);
  return status == FERRULE_OK ? make(&array, requires_grad, tensor) : status;
}

static void locate(const char *function, ferrule_tensor tensor, int32_t dtype, int rank,
                   int64_t *sizes, void **data) {
  ferrule_array found, packed;
  must(ferrule_tensor_describe(tensor, &found), function);
  if (found.dtype != dtype || found.rank != rank || found.device_type != FERRULE_CPU) {
    stop(function,
         "the tensor has another kind or rank than CP2K expects, or is not on the host. Check the "
         "model.");
  }
  must(ferrule_array_init(&packed, found.data, dtype, rank, found.shape), function);
  bool is_empty = false, is_packed = true;
  for (int i = 0; i < rank; i++) {
    is_empty |= !(sizes[i] = found.shape[i]);
    is_packed &= found.shape[i] == 1 || found.strides[i] == packed.strides[i];
  }
  if (!is_empty && !is_packed) stop(function, "the tensor is not contiguous.");
  *data = found.data;
}

#define DEFINE_KIND(kind, dtype)                                                              \
  void torch_c_tensor_from_array_##kind(ferrule_tensor *tensor, bool requires_grad, int rank, \
                                        const int64_t *sizes, void *data) {                   \
    MUST(from_array(ferrule_tensor_borrow, FRESH(tensor), requires_grad, dtype, rank, sizes,  \
                    data));                                                                   \
  }                                                                                           \
  void torch_c_tensor_data_ptr_##kind(ferrule_tensor tensor, int rank, int64_t *sizes,        \
                                      void **data) {                                          \
    locate(__func__, tensor, dtype, rank, sizes, data);                                       \
  }
DEFINE_KIND(int32, FERRULE_INT32)
DEFINE_KIND(int64, FERRULE_INT64)
DEFINE_KIND(float, FERRULE_REAL32)
DEFINE_KIND(double, FERRULE_REAL64)

void torch_c_tensor_reset_from_array_double(ferrule_tensor *tensor, bool requires_grad, int rank,
                                            const int64_t *sizes, void *data) {
  MUST(from_array(ferrule_tensor_copy, tensor, requires_grad, FERRULE_REAL64, rank, sizes, data));
}

void torch_c_tensor_expand_dim(ferrule_tensor tensor, int64_t axis, int64_t extent,
                               ferrule_tensor *result) {
  MUST(ferrule_tensor_expand(tensor, axis, extent, FRESH(result)));
}

void torch_c_tensor_narrow(ferrule_tensor tensor, int64_t axis, int64_t start, int64_t length,
                           ferrule_tensor *result) {
  MUST(ferrule_tensor_narrow(tensor, axis, start, length, FRESH(result)));
}

void torch_c_tensor_weighted_sum(ferrule_tensor values, ferrule_tensor weights,
                                 ferrule_tensor *result) {
  MUST(ferrule_tensor_weighted_sum(values, weights, FRESH(result)));
}

void torch_c_tensor_to_device_leaf(ferrule_tensor *tensor, bool requires_grad) {
  MUST(ferrule_tensor_detach(*tensor, active_device, requires_grad, tensor));
}

double torch_c_tensor_item_double(ferrule_tensor tensor) {
  double value;
  MUST(ferrule_tensor_item(tensor, &value));
  return value;
}

void torch_c_tensor_backward(ferrule_tensor tensor, ferrule_tensor outer_gradient) {
  MUST(ferrule_tensor_backward(tensor, outer_gradient, false));
}

void torch_c_tensor_backward_scalar(ferrule_tensor tensor) {
  MUST(ferrule_tensor_backward(tensor, (ferrule_tensor){0}, false));
}

void torch_c_tensor_grad(ferrule_tensor tensor, ferrule_tensor *gradient) {
  MUST(ferrule_tensor_gradient(tensor, FRESH(gradient)));
}

void torch_c_tensor_grad_batch3(ferrule_tensor first, ferrule_tensor second, ferrule_tensor third,
                                ferrule_tensor *of_first, ferrule_tensor *of_second,
                                ferrule_tensor *of_third) {
  torch_c_tensor_grad(first, of_first);
  torch_c_tensor_grad(second, of_second);
  torch_c_tensor_grad(third, of_third);
}

void torch_c_tensor_release(ferrule_tensor tensor) { MUST(ferrule_tensor_release(&tensor)); }

/* ---- Dicts ---- */

void torch_c_dict_create(ferrule_dict *dict) { MUST(ferrule_dict_create(FRESH(dict))); }

void torch_c_dict_clone(ferrule_dict source, ferrule_dict *target) {
  MUST(ferrule_dict_clone(source, FRESH(target)));
}

void torch_c_dict_insert(ferrule_dict dict, const char *key, ferrule_tensor tensor) {
  MUST(ferrule_dict_insert(dict, key, tensor, false));
}

void torch_c_dict_get(ferrule_dict dict, const char *key, ferrule_tensor *tensor) {
  MUST(ferrule_dict_get(dict, key, FRESH(tensor)));
  MUST(ferrule_tensor_to_host(*tensor, tensor));
}

void torch_c_dict_release(ferrule_dict dict) { MUST(ferrule_dict_release(&dict)); }

/* ---- Models ---- */

void torch_c_model_load(ferrule_model *model, const char *path) {
  const ferrule_load_options options = {.device = active_device,
                                        .threads = FERRULE_THREADS_AS_CP2K};
  MUST(ferrule_model_load(path, &options, FRESH(model)));
}

/* What a call for metadata has just returned, as a copy. A missing key gives no text. */
static void copy_text(const char *function, ferrule_status status, const char *const *text,
                      const int64_t *size, char **content, int *length) {
  if (status != FERRULE_ERROR_KEY) must(status, function);
  *length = status == FERRULE_OK ? (int)*size : 0;
  if (!(*content = calloc(*length + (size_t)1, 1))) stop(function, "there is too little memory.");
  if (*length) memcpy(*content, *text, *length);
}

void torch_c_model_load_with_metadata(ferrule_model *model, const char *path, const char *first_key,
                                      const char *second_key, char **first, int *first_length,
                                      char **second, int *second_length) {
  const char *text;
  int64_t size;
  torch_c_model_load(model, path);
  copy_text(__func__, ferrule_model_metadata(*model, first_key, &text, &size), &text, &size, first,
            first_length);
  copy_text(__func__, ferrule_model_metadata(*model, second_key, &text, &size), &text, &size,
            second, second_length);
}

void torch_c_model_read_metadata(const char *path, const char *key, char **content, int *length) {
  const char *text;
  int64_t size;
  check_host();
  copy_text(__func__, ferrule_file_metadata(path, key, &text, &size), &text, &size, content,
            length);
}

void torch_c_free_string(char *content) { free(content); }

void torch_c_model_forward(ferrule_model model, ferrule_dict inputs, ferrule_dict outputs) {
  MUST(ferrule_model_call(model, "forward", NULL, 0, inputs, outputs));
}

void torch_c_model_forward_mol_tensor(ferrule_model model, const char *method, ferrule_dict inputs,
                                      ferrule_tensor *output) {
  ferrule_dict results = {0};
  ferrule_array found;
  MUST(ferrule_dict_create(&results));
  MUST(ferrule_model_call(model, method, NULL, 0, inputs, results));
  MUST(ferrule_dict_get(results, "output", FRESH(output)));
  MUST(ferrule_dict_release(&results));
  MUST(ferrule_tensor_describe(*output, &found));
  if (found.device_type == FERRULE_CPU) MUST(ferrule_tensor_to_host(*output, output));
}

void torch_c_model_freeze(ferrule_model model) { MUST(ferrule_model_freeze(model, NULL)); }

void torch_c_model_freeze_preserving_method(ferrule_model model, const char *method) {
  MUST(ferrule_model_freeze(model, method));
}

void torch_c_model_remap_device_constants(ferrule_model model) {
  MUST(ferrule_model_remap_devices(model));
}

void torch_c_model_disable_parameter_gradients(ferrule_model model) {
  MUST(ferrule_model_disable_parameter_gradients(model));
}

void torch_c_model_release(ferrule_model model) { MUST(ferrule_model_release(&model)); }

/* ---- Attributes ---- */

void torch_c_model_get_attr_int64(ferrule_model model, const char *key, int64_t *value) {
  MUST(ferrule_model_attribute_int(model, key, value));
}

void torch_c_model_get_attr_double(ferrule_model model, const char *key, double *value) {
  MUST(ferrule_model_attribute_real(model, key, value));
}

void torch_c_model_get_attr_list_size(ferrule_model model, const char *key, int *size) {
  int64_t length;
  MUST(ferrule_model_attribute_length(model, key, &length));
  *size = (int)length;
}

void torch_c_model_get_attr_strlist(ferrule_model model, const char *key, int index, char *blanks) {
  const char *text;
  int64_t size;
  MUST(ferrule_model_attribute_text(model, key, index, &text, &size));
  if (size > TEXT_LENGTH)
    stop(__func__, "the attribute has more than the 80 characters that CP2K takes.");
  memcpy(blanks, text, size);
}

void torch_c_model_get_attr_string(ferrule_model model, const char *key, char *blanks) {
  torch_c_model_get_attr_strlist(model, key, -1, blanks);
}

/* ---- Devices ---- */

int torch_c_cuda_device_count(void) {
  int32_t count;
  MUST(ferrule_cuda_count(&count));
  return count;
}

bool torch_c_cuda_is_available(void) { return torch_c_cuda_device_count() > 0; }

void torch_c_use_cuda(bool use_cuda) { active_device = use_cuda ? "auto" : ""; }

void torch_c_allow_tf32(bool allow) { MUST(ferrule_cuda_allow_tf32(allow)); }
