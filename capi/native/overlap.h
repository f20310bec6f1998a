/* Whether two of the caller's arrays may share memory. */
#pragma once

#include "base/array.h"

typedef struct {
  uintptr_t first, end;
} address_range;

static inline address_range range_of(const ferrule_array *array) {
  address_range range = {(uintptr_t)array->data, (uintptr_t)array->data + dtype_size(array->dtype)};
  for (int32_t i = 0; i < array->rank; i++) {
    int64_t reach = (array->shape[i] - 1) * array->strides[i];
    *(reach < 0 ? &range.first : &range.end) += reach;
  }
  return range;
}

static inline bool ranges_meet(address_range a, address_range b) {
  return a.first < b.end && b.first < a.end;
}
