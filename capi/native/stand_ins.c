#include "stand_ins.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/real16.h"
#include "call.h"

static bool needs_stand_in(const ferrule_array *array) {
  return array->dtype == FERRULE_REAL16 && array->device_type == FERRULE_CPU;
}

/* A copy of a list of valid arrays, in one allocation with the values of its stand-ins. */
static ferrule_array *with_stand_ins(const ferrule_array *arrays, int32_t count) {
  size_t size = count * sizeof *arrays + 1, bytes;
  for (int32_t i = 0; i < count; i++) {
    if (needs_stand_in(&arrays[i]) &&
        (__builtin_mul_overflow(array_elements(&arrays[i]), sizeof(float), &bytes) ||
         __builtin_add_overflow(size, bytes, &size))) {
      return NULL;
    }
  }
  ferrule_array *list = malloc(size);
  if (!list) return NULL;
  float *free_space = (float *)(list + count);
  for (int32_t i = 0; i < count; i++) {
    list[i] = arrays[i];
    if (!needs_stand_in(&arrays[i])) continue;
    list[i].dtype = FERRULE_REAL32;
    list[i].data = free_space;
    array_set_contiguous(&list[i]);
    free_space += array_elements(&list[i]);
  }
  return list;
}

/* Converts from one axis on, in either direction. Returns the next of the `wide` values. */
static float *convert(const ferrule_array *array, int32_t axis, char *data, float *wide,
                      bool widens) {
  const int64_t count = array->rank ? array->shape[axis] : 1;
  const int64_t stride = array->rank ? array->strides[axis] : 0;
  for (int64_t i = 0; i < count; i++, data += stride) {
    uint16_t half;
    if (axis + 1 < array->rank) {
      wide = convert(array, axis + 1, data, wide, widens);
    } else if (widens) {
      memcpy(&half, data, sizeof half);
      *wide++ = from_real16(half);
    } else {
      half = to_real16(*wide++);
      memcpy(data, &half, sizeof half);
    }
  }
  return wide;
}

static void convert_all(const ferrule_array *arrays, const ferrule_array *stand_ins, int32_t count,
                        bool widens) {
  for (int32_t i = 0; i < count; i++) {
    if (needs_stand_in(&arrays[i]) && array_elements(&arrays[i]))
      convert(&arrays[i], 0, arrays[i].data, stand_ins[i].data, widens);
  }
}

ferrule_status widen_inputs(const native_settings *settings, const ferrule_array *inputs,
                            int32_t count, wide_inputs *wide) {
  *wide = (wide_inputs){*settings, inputs, NULL};
  if (!has_real16(inputs, count)) return FERRULE_OK;
  wide->inputs = wide->memory = with_stand_ins(inputs, count);
  if (!wide->memory) return fail_memory();
  wide->settings.given_inputs = inputs;
  convert_all(inputs, wide->inputs, count, true);
  return FERRULE_OK;
}

/* Only a real16 result fits a real16 output. The call itself refuses outputs that have no result.
 */
static ferrule_status check_outputs(const native_plan *first, const wide_inputs *wide,
                                    int32_t input_count, const ferrule_array *outputs,
                                    int32_t count) {
  const native_settings *settings = &wide->settings;
  native_description found;
  TRY(native_describe(first, settings, wide->inputs, input_count, &found));
  ferrule_status status = FERRULE_OK;
  for (int32_t i = 0; i < count && status == FERRULE_OK; i++) {
    for (int32_t r = 0; r < found.result_count && needs_stand_in(&outputs[i]); r++) {
      const ferrule_array *result = &found.results[r];
      const bool is_its = array_has_key(&outputs[i]) ? !strcmp(outputs[i].key, result->key)
                                                     : r == i && count == found.result_count;
      if (!is_its) continue;
      status = array_check_output(settings->name, settings->reversed, i, &outputs[i], result->dtype,
                                  result->rank, result->shape);
    }
  }
  free(found.results);
  return status;
}

static ferrule_status forward_to_real16(plain_forward *forward, const native_plan *first,
                                        const wide_inputs *wide, int32_t input_count,
                                        const ferrule_array *outputs, int32_t count) {
  for (int32_t i = 0; i < count; i++) TRY(array_validate(&outputs[i], "output", i));
  TRY(check_outputs(first, wide, input_count, outputs, count));
  ferrule_array *stand_ins = with_stand_ins(outputs, count);
  if (!stand_ins) return fail_memory();
  const ferrule_status status =
      forward(first, &wide->settings, wide->inputs, input_count, stand_ins, count);
  if (status == FERRULE_OK) convert_all(outputs, stand_ins, count, false);
  free(stand_ins);
  return status;
}

ferrule_status forward_on_stand_ins(plain_forward *forward, const native_plan *first,
                                    const native_settings *settings, const ferrule_array *inputs,
                                    int32_t input_count, const ferrule_array *outputs,
                                    int32_t output_count) {
  TRY(validate_inputs(inputs, input_count, output_count));
  wide_inputs wide;
  TRY(widen_inputs(settings, inputs, input_count, &wide));
  const ferrule_status status =
      has_real16(outputs, output_count)
          ? forward_to_real16(forward, first, &wide, input_count, outputs, output_count)
          : forward(first, &wide.settings, wide.inputs, input_count, outputs, output_count);
  free(wide.memory);
  return status;
}
