#include "bad_values.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef bool (*element_test)(const char *element);

static bool find(const ferrule_array *array, element_test is_bad, int32_t axis, const char *data,
                 int64_t *index) {
  if (axis == array->rank) return is_bad(data);
  for (index[axis] = 0; index[axis] < array->shape[axis]; index[axis]++) {
    if (find(array, is_bad, axis + 1, data + index[axis] * array->strides[axis], index))
      return true;
  }
  return false;
}

#define DEFINE_NOT_FINITE(name, type, exponent) \
  static bool name(const char *element) {       \
    type bits;                                  \
    memcpy(&bits, element, sizeof bits);        \
    return (bits & (exponent)) == (exponent);   \
  }
DEFINE_NOT_FINITE(bad_real16, uint16_t, 0x7C00)
DEFINE_NOT_FINITE(bad_real32, uint32_t, 0x7F800000)
DEFINE_NOT_FINITE(bad_real64, uint64_t, UINT64_C(0x7FF0000000000000))

static bool bad_complex64(const char *pair) { return bad_real32(pair) || bad_real32(pair + 4); }
static bool bad_complex128(const char *pair) { return bad_real64(pair) || bad_real64(pair + 8); }

bool array_is_finite(const ferrule_array *array) {
  static const element_test tests[FERRULE_COMPLEX128 + 1] = {[FERRULE_REAL16] = bad_real16,
                                                             [FERRULE_REAL32] = bad_real32,
                                                             [FERRULE_REAL64] = bad_real64,
                                                             [FERRULE_COMPLEX64] = bad_complex64,
                                                             [FERRULE_COMPLEX128] = bad_complex128};
  int64_t index[FERRULE_MAX_RANK];
  element_test is_bad = dtype_size(array->dtype) ? tests[array->dtype] : NULL;
  return !is_bad || !find(array, is_bad, 0, array->data, index);
}

static bool overflows_real32(const char *element) {
  const uint64_t first_to_round_to_infinity = UINT64_C(0x47EFFFFFF0000000);
  uint64_t bits;
  memcpy(&bits, element, sizeof bits);
  return (bits & INT64_MAX) >= first_to_round_to_infinity && !bad_real64(element);
}

static bool real32_overflows_real16(const char *element) {
  uint32_t bits;
  memcpy(&bits, element, sizeof bits);
  return (bits & INT32_MAX) >= 0x477FF000 && !bad_real32(element);
}

/* It is rounded to real32 first. */
static bool real64_overflows_real16(const char *element) {
  uint64_t bits;
  memcpy(&bits, element, sizeof bits);
  return (bits & INT64_MAX) >= UINT64_C(0x40EFFDFFF0000000) && !bad_real64(element);
}

static shape_text place_at(const ferrule_array *array, const int64_t *index) {
  if (array->rank == 0) return (shape_text){"as its one element"};
  shape_text place = {"at index ["};
  char *end = strchr(place.text, '\0');
  for (int32_t axis = 0; axis < array->rank; axis++) {
    end += sprintf(end, "%s%" PRId64, axis ? ", " : "", index[axis]);
  }
  strcpy(end, "]");
  return place;
}

shape_text place_of_overflow(const ferrule_array *array) {
  int64_t index[FERRULE_MAX_RANK];
  if (array->rank && !find(array, overflows_real32, 0, array->data, index))
    return (shape_text){"somewhere"};
  return place_at(array, index);
}

/* A quick look, for an array without gaps in either order of axes. Any other may overflow. */
static bool may_overflow_real16(const ferrule_array *array) {
  ferrule_array flipped;
  array_reorder(&flipped, array, true);
  if (!array_is_contiguous(array) && !array_is_contiguous(&flipped)) return true;
  const char *data = array->data;
  const int64_t count = array_elements(array);
  uint32_t is_found = 0;
  if (array->dtype == FERRULE_REAL32) {
    for (int64_t i = 0; i < count; i++)
      is_found |= real32_overflows_real16(data + i * sizeof(float));
  } else {
    for (int64_t i = 0; i < count; i++)
      is_found |= real64_overflows_real16(data + i * sizeof(double));
  }
  return is_found;
}

bool overflows_real16(const ferrule_array *array, shape_text *place) {
  if (!may_overflow_real16(array)) return false;
  int64_t index[FERRULE_MAX_RANK];
  const bool is_found = array->dtype == FERRULE_REAL32
                            ? find(array, real32_overflows_real16, 0, array->data, index)
                            : find(array, real64_overflows_real16, 0, array->data, index);
  if (is_found) *place = place_at(array, index);
  return is_found;
}
