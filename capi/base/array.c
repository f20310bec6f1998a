#include "array.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "error.h"
#include "for_python.h"

static const struct {
  const char *name;
  size_t size;
} dtypes[] = {
    [0] = {"of a type that Ferrule lacks", 0},
    [FERRULE_REAL32] = {"real32", 4},
    [FERRULE_REAL64] = {"real64", 8},
    [FERRULE_INT8] = {"int8", 1},
    [FERRULE_INT16] = {"int16", 2},
    [FERRULE_INT32] = {"int32", 4},
    [FERRULE_INT64] = {"int64", 8},
    [FERRULE_UINT8] = {"uint8", 1},
    [FERRULE_BOOL] = {"bool", 1},
    [FERRULE_REAL16] = {"real16", 2},
    [FERRULE_COMPLEX64] = {"complex64", 8},
    [FERRULE_COMPLEX128] = {"complex128", 16},
};

static int32_t known(int32_t dtype) { return dtype > 0 && dtype <= FERRULE_COMPLEX128 ? dtype : 0; }

size_t dtype_size(int32_t dtype) { return dtypes[known(dtype)].size; }

const char *dtype_name(int32_t dtype) { return dtypes[known(dtype)].name; }

int64_t array_elements(const ferrule_array *array) {
  int64_t elements = 1;
  for (int32_t axis = 0; axis < array->rank; axis++) elements *= array->shape[axis];
  return elements;
}

bool array_is_contiguous(const ferrule_array *array) {
  int64_t stride = (int64_t)dtype_size(array->dtype);
  for (int32_t axis = array->rank - 1; axis >= 0; axis--) {
    if (array->shape[axis] != 1 && array->strides[axis] != stride) {
      return array_elements(array) == 0;
    }
    stride *= array->shape[axis];
  }
  return true;
}

void array_set_contiguous(ferrule_array *array) {
  int64_t stride = (int64_t)dtype_size(array->dtype);
  for (int32_t axis = array->rank - 1; axis >= 0; axis--) {
    array->strides[axis] = stride;
    stride *= array->shape[axis];
  }
}

static ferrule_status validate_rank(int32_t rank, const char *role, int32_t index) {
  if (rank >= 0 && rank <= FERRULE_MAX_RANK) return FERRULE_OK;
  return fail(FERRULE_ERROR_SHAPE, "%s %d has rank %d, but ranks run from 0 to %d.", role,
              index + 1, rank, FERRULE_MAX_RANK);
}

ferrule_status array_validate(const ferrule_array *array, const char *role, int32_t index) {
  if (!array) return fail_null(role);
  TRY(validate_rank(array->rank, role, index));
  int64_t bytes = (int64_t)dtype_size(array->dtype);
  if (bytes == 0) {
    return fail(FERRULE_ERROR_DTYPE, "%s %d has dtype %d. Use a constant such as FERRULE_REAL32.",
                role, index + 1, array->dtype);
  }
  if (array->device_type != FERRULE_CPU && array->device_type != FERRULE_CUDA) {
    return fail(FERRULE_ERROR_DEVICE, "%s %d has device type %d. Use FERRULE_CPU or FERRULE_CUDA.",
                role, index + 1, array->device_type);
  }
  for (int32_t axis = 0; axis < array->rank; axis++) {
    int64_t extent = array->shape[axis];
    if (extent < 0 || __builtin_mul_overflow(bytes, extent ? extent : 1, &bytes)) {
      return fail(FERRULE_ERROR_SHAPE,
                  "%s %d has the impossible extent %" PRId64 " on axis %d. Check its shape.", role,
                  index + 1, extent, axis + 1);
    }
  }
  if (!array->data && array_elements(array) > 0) {
    return fail(FERRULE_ERROR_ARGUMENT, "%s %d has elements but no data. Allocate it first.", role,
                index + 1);
  }
  return FERRULE_OK;
}

static void copy_axis(const ferrule_array *target, const ferrule_array *source, int32_t axis,
                      char *to, const char *from) {
  const int64_t size = dtype_size(source->dtype);
  const bool is_line =
      axis + 1 == source->rank && target->strides[axis] == size && source->strides[axis] == size;
  if (axis == source->rank || is_line) {
    memcpy(to, from, is_line ? source->shape[axis] * size : size);
    return;
  }
  for (int64_t index = 0; index < source->shape[axis]; index++) {
    copy_axis(target, source, axis + 1, to + index * target->strides[axis],
              from + index * source->strides[axis]);
  }
}

static bool is_one_element(const ferrule_array *array) {
  for (int32_t axis = 0; axis < array->rank; axis++) {
    if (array->strides[axis] && array->shape[axis] > 1) return false;
  }
  return true;
}

static void fill(char *to, size_t bytes, const void *element, size_t size) {
  enum { MOST_AT_ONCE = 1 << 14 }; /* so that the pattern stays in the first cache */
  memcpy(to, element, size);
  for (size_t done = size, part; done < bytes; done += part) {
    part = done < MOST_AT_ONCE ? done : MOST_AT_ONCE;
    memcpy(to + done, to, part < bytes - done ? part : bytes - done);
  }
}

void array_copy(const ferrule_array *target, const ferrule_array *source) {
  size_t bytes = (size_t)array_elements(source) * dtype_size(source->dtype);
  if (bytes == 0) return;
  if (array_is_contiguous(target) && array_is_contiguous(source)) {
    memmove(target->data, source->data, bytes);
  } else if (array_is_contiguous(target) && is_one_element(source)) {
    fill(target->data, bytes, source->data, dtype_size(source->dtype));
  } else {
    copy_axis(target, source, 0, target->data, source->data);
  }
}

shape_text format_shape(int32_t rank, const int64_t *shape, bool reversed) {
  shape_text result = {"("};
  char *end = result.text + 1;
  for (int32_t axis = 0; axis < rank; axis++) {
    int64_t extent = shape[reversed ? rank - 1 - axis : axis];
    if (axis > 0) end = stpcpy(end, ", ");
    end = extent < 0 ? stpcpy(end, "batch") : end + sprintf(end, "%" PRId64, extent);
  }
  strcpy(end, ")");
  return result;
}

bool array_has_shape(const ferrule_array *array, int32_t rank, const int64_t *shape,
                     bool reversed) {
  if (array->rank != rank) return false;
  for (int32_t axis = 0; axis < rank; axis++) {
    if (array->shape[axis] != shape[reversed ? rank - 1 - axis : axis]) return false;
  }
  return true;
}

static bool converts(int32_t from, int32_t to) {
  return from == to || (dtype_is_real(from) && (to == FERRULE_REAL32 || to == FERRULE_REAL64)) ||
         (from == FERRULE_COMPLEX64 && to == FERRULE_COMPLEX128);
}

static ferrule_status check_fit(const char *model, bool reversed, const char *role, int32_t index,
                                const ferrule_array *array, const char *what, int32_t dtype,
                                int32_t rank, const int64_t *shape) {
  if (!array_has_shape(array, rank, shape, reversed)) {
    bool transposed = array_has_shape(array, rank, shape, !reversed);
    return fail(FERRULE_ERROR_SHAPE,
                "%s: %s %d has %sshape %s, but %s has %s. Pass an array of that shape%s.", model,
                role, index + 1, reversed ? "Fortran " : "",
                format_shape(array->rank, array->shape, false).text, what,
                format_shape(rank, shape, reversed).text,
                transposed ? ": its axes are in the opposite order" : "");
  }
  if (!converts(dtype, array->dtype)) {
    return fail(
        FERRULE_ERROR_DTYPE,
        "%s: %s %d is %s, but %s is %s. Pass an array of that type: only real kinds convert.",
        model, role, index + 1, dtype_name(array->dtype), what, dtype_name(dtype));
  }
  return FERRULE_OK;
}

ferrule_status array_check_output(const char *model, bool reversed, int32_t index,
                                  const ferrule_array *output, int32_t dtype, int32_t rank,
                                  const int64_t *shape) {
  return check_fit(model, reversed, "output", index, output, "the result", dtype, rank, shape);
}

ferrule_status array_check_like(const char *model, bool reversed, const char *role, int32_t index,
                                const ferrule_array *array, const char *what,
                                const ferrule_array *like) {
  return check_fit(model, reversed, role, index, array, what, like->dtype, like->rank, like->shape);
}

void array_reorder(ferrule_array *copy, const ferrule_array *array, bool reversed) {
  memcpy(copy, array, offsetof(ferrule_array, shape));
  for (int32_t axis = 0; axis < array->rank; axis++) {
    int32_t own = reversed ? array->rank - 1 - axis : axis;
    copy->shape[axis] = array->shape[own];
    copy->strides[axis] = array->strides[own];
  }
}

ferrule_status ferrule_internal_check_output(const char *model, int32_t reversed, int32_t index,
                                             const ferrule_array *output, int32_t dtype,
                                             int32_t rank, const int64_t *shape) {
  TRY(validate_rank(rank, "The result for output", index));
  return array_check_output(model, reversed, index, output, dtype, rank, shape);
}

ferrule_status ferrule_array_init(ferrule_array *array, void *data, int32_t dtype, int32_t rank,
                                  const int64_t *shape) {
  if (!array) return fail_null("array");
  TRY(validate_rank(rank, "array", 0));
  if (!shape && rank > 0) return fail_null("shape");
  ferrule_array result = {.data = data, .dtype = dtype, .rank = rank};
  for (int32_t axis = 0; axis < rank; axis++) result.shape[axis] = shape[axis];
  TRY(array_validate(&result, "array", 0));
  array_set_contiguous(&result);
  *array = result;
  return FERRULE_OK;
}

int array_truth(const ferrule_array *array) {
  if ((array->dtype != FERRULE_BOOL && !dtype_is_integer(array->dtype)) || !array->data ||
      array->device_type != FERRULE_CPU || (uint32_t)array->rank > FERRULE_MAX_RANK) {
    return -1;
  }
  for (int32_t axis = 0; axis < array->rank; axis++) {
    if (array->shape[axis] != 1) return -1;
  }
  return memcmp(array->data, &(int64_t){0}, dtype_size(array->dtype)) != 0;
}
