#include "narrowing.h"

#include <stdlib.h>

#include "base/bad_values.h"
#include "base/error.h"

static bool lines_overflow(const kernels *kernels, const char *data, int32_t rank,
                           const int64_t *shape, const int64_t *strides) {
  if (rank == 1) return kernels->overflows(data, shape[0], strides[0]);
  for (int64_t i = 0; i < shape[0]; i++) {
    if (lines_overflow(kernels, data + i * strides[0], rank - 1, shape + 1, strides + 1))
      return true;
  }
  return false;
}

/* Scans in the order of memory, in lines as long as can be. */
bool overflows_real32(const kernel_set *kernels, const ferrule_array *array) {
  int64_t shape[FERRULE_MAX_RANK + 1] = {1}, strides[FERRULE_MAX_RANK + 1];
  int32_t rank = 0;
  strides[0] = 0;
  for (int32_t i = 0; i < array->rank; i++) {
    if (array->shape[i] == 0) return false;
    if (array->shape[i] == 1) continue;
    int32_t at = rank++;
    for (; at > 0 && llabs(strides[at - 1]) < llabs(array->strides[i]); at--) {
      shape[at] = shape[at - 1];
      strides[at] = strides[at - 1];
    }
    shape[at] = array->shape[i];
    strides[at] = array->strides[i];
  }
  for (; rank > 1 && strides[rank - 2] == shape[rank - 1] * strides[rank - 1]; rank--) {
    shape[rank - 2] *= shape[rank - 1];
    strides[rank - 2] = strides[rank - 1];
  }
  return lines_overflow(kernels->of_kind[kind_of(FERRULE_REAL64)], array->data, rank ? rank : 1,
                        shape, strides);
}

ferrule_status check_result_fits(const kernel_set *kernels, const char *name, int32_t output,
                                 const ferrule_array *result) {
  if (!overflows_real32(kernels, result)) return FERRULE_OK;
  return fail(FERRULE_ERROR_DTYPE,
              "%s: output %d is real32, but the model's real64 result has a value %s that "
              "overflows it. Pass a real64 array.",
              name, output + 1, place_of_overflow(result).text);
}
