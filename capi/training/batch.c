#include "batch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "native/fpguard.h"
#include "settings.h"

enum { IGNORED_CLASS = -100, TRIAL_ROWS = 4 };

static bool is_readable(const ferrule_array *array) {
  return array->device_type == FERRULE_CPU && array->dtype < FERRULE_REAL16;
}

static inline double value_at(const ferrule_array *array, const char *at) {
  switch (array->dtype) {
    case FERRULE_REAL32:
      return *(const float *)at;
    case FERRULE_REAL64:
      return *(const double *)at;
    case FERRULE_INT64:
      return (double)*(const int64_t *)at;
    case FERRULE_INT32:
      return *(const int32_t *)at;
    case FERRULE_INT16:
      return *(const int16_t *)at;
    case FERRULE_INT8:
      return *(const int8_t *)at;
    default:
      return *(const uint8_t *)at;
  }
}

bool batch_is_empty(batch given) {
  bool is_empty = false;
  for (int32_t index = 0; index < given.inputs.count; index++)
    is_empty |= !array_elements(&given.inputs.at[index]);
  for (int32_t index = 0; index < given.targets.count; index++)
    is_empty &= !array_elements(&given.targets.at[index]);
  return is_empty;
}

/* The sum of the factors in `mask`, or else of ones, where `classes` is not the ignored one. Either
 * may be NULL, and their data lies at `at`. */
static double sum_kept(const ferrule_array *mask, const ferrule_array *classes, int32_t axis,
                       const char *at[2]) {
  const ferrule_array *shaped = mask ? mask : classes;
  const bool is_scalar = !shaped->rank, is_last = axis + 1 >= shaped->rank;
  const int64_t steps[] = {mask && !is_scalar ? mask->strides[axis] : 0,
                           classes && !is_scalar ? classes->strides[axis] : 0};
  double total = 0;
  for (int64_t index = 0; index < (is_scalar ? 1 : shaped->shape[axis]); index++) {
    const char *own[] = {at[0] + index * steps[0], at[1] + index * steps[1]};
    if (!is_last) {
      total += sum_kept(mask, classes, axis + 1, own);
    } else if (!classes || value_at(classes, own[1]) != IGNORED_CLASS) {
      total += mask ? value_at(mask, own[0]) : 1;
    }
  }
  return total;
}

static int64_t rows_of(const ferrule_array *array, bool reversed) {
  return array->rank ? array->shape[reversed ? array->rank - 1 : 0] : -1;
}

/* `loss` is NULL for a file. The arrays are in the model's axis order. */
static double count_of(const ferrule_array *target, const ferrule_array *mask, const char *loss) {
  const int64_t size = array_elements(target);
  const bool is_entropy = loss && !strcmp(loss, "cross_entropy");
  const ferrule_array *classes = is_entropy && dtype_is_integer(target->dtype) ? target : NULL;
  if (!loss && !mask && target->rank) return (double)target->shape[0];
  const char *data[] = {(mask ? mask : target)->data, target->data};
  const double total = size && (mask || classes) ? sum_kept(mask, classes, 0, data) : (double)size;
  if (!is_entropy || classes || !size || !target->rank) return total;
  return total / (double)target->shape[target->rank > 1];
}

ferrule_status batch_count(batch given, const progress *of, bool reversed, double *counts) {
  for (int32_t index = 0; index < given.targets.count; index++) {
    ferrule_array target, mask;
    array_reorder(&target, &given.targets.at[index], reversed);
    array_reorder(&mask, given.masks ? &given.masks[index] : &given.targets.at[index], reversed);
    const char *loss = settings_loss(&of->settings, index, given.targets.count);
    if (!(loss || of->loss_name) || !is_readable(&target) || !is_readable(&mask) ||
        !array_has_shape(&mask, target.rank, target.shape, false)) {
      return NATIVE_NOT_COVERED;
    }
    counts[index] = count_of(&target, given.masks ? &mask : NULL, loss);
  }
  return given.targets.count ? FERRULE_OK : NATIVE_NOT_COVERED;
}

/* An array of integers without rows may index the others, as a graph's edges do. */
int64_t batch_rows(batch given, bool reversed) {
  const int64_t rows = rows_of(given.targets.at, reversed);
  for (int32_t index = 0; index < given.targets.count; index++)
    if (rows_of(&given.targets.at[index], reversed) != rows) return -1;
  bool has_any = false;
  for (int32_t index = 0; index < given.inputs.count; index++) {
    const ferrule_array *input = &given.inputs.at[index];
    const bool has_rows = rows_of(input, reversed) == rows;
    if (!has_rows && input->rank && !dtype_is_real(input->dtype)) return -1;
    has_any |= has_rows;
  }
  return has_any ? rows : -1;
}

/* ---- Trials ---- */

/* The first rows of a batch, which repeat if there are too few, between `margin` others. */
typedef struct {
  int64_t margin;
  bool is_poisoned;      /* the others are NaN, which gets through weights that are still zero */
  ferrule_array *inputs; /* in the model's axis order */
  void **memory;         /* for each input, and then each result */
  int32_t memory_count;
  native_description found;
} trial;

static ferrule_status give_memory(trial *self, ferrule_array *array) {
  void **longer = realloc(self->memory, ((size_t)self->memory_count + 1) * sizeof *longer);
  if (!longer) return fail_memory();
  array_set_contiguous(array);
  array->data = allocate_with_margin((size_t)array_elements(array) * dtype_size(array->dtype));
  (self->memory = longer)[self->memory_count++] = array->data;
  return array->data ? FERRULE_OK : fail_memory();
}

static void trial_clear(trial *self) {
  while (self->memory_count) free(self->memory[--self->memory_count]);
  free(self->memory);
  free(self->inputs);
  free(self->found.results);
}

static ferrule_status take_rows(trial *self, ferrule_array *input) {
  const ferrule_array whole = *input;
  input->shape[0] = TRIAL_ROWS + 2 * self->margin;
  TRY(give_memory(self, input));
  for (int64_t row = 0; row < input->shape[0]; row++) {
    ferrule_array from = whole, to = *input;
    const int64_t place = (row - self->margin + input->shape[0]) % input->shape[0];
    from.shape[0] = to.shape[0] = 1;
    from.data = (char *)from.data + place % whole.shape[0] * from.strides[0];
    to.data = (char *)to.data + row * to.strides[0];
    array_copy(&to, &from);
    if (self->is_poisoned && place >= TRIAL_ROWS && dtype_is_real(to.dtype))
      memset(to.data, 0xff, (size_t)array_elements(&to) * dtype_size(to.dtype));
  }
  return FERRULE_OK;
}

static ferrule_status run_trial(model *subject, const native_plan *first,
                                const native_request *request) {
  (void)subject;
  trial *self = request->context;
  native_description *found = &self->found;
  const array_list x = request->inputs;
  free(found->results);
  found->results = NULL;
  TRY(native_describe(first, request->settings, x.at, x.count, found));
  for (int32_t index = 0; index < found->result_count; index++)
    TRY(give_memory(self, &found->results[index]));
  return native_forward(first, request->settings, x.at, x.count, found->results,
                        found->result_count);
}

static ferrule_status make_trial(model_call *call, array_list inputs, int64_t rows, trial *self) {
  if (!(self->inputs = malloc((size_t)inputs.count * sizeof *inputs.at))) return fail_memory();
  native_settings plain = call->self->settings;
  for (int32_t index = 0; index < inputs.count; index++) {
    ferrule_array *input = &self->inputs[index];
    array_reorder(input, &inputs.at[index], plain.reversed);
    if (input->device_type != FERRULE_CPU) return NATIVE_NOT_COVERED;
    if (rows_of(input, false) == rows) TRY(take_rows(self, input));
  }
  plain.reversed = false;
  return dispatch(
      call, &(native_request){"", &plain, {self->inputs, inputs.count}, {0}, run_trial, self});
}

/* Of a contiguous array. */
static double element(const ferrule_array *array, int64_t index) {
  return value_at(array, (const char *)array->data + (size_t)index * dtype_size(array->dtype));
}

static bool has_same_rows(const ferrule_array *known, const ferrule_array *found) {
  const int64_t size = array_elements(known), row = size / TRIAL_ROWS;
  if (!is_readable(known) || known->shape[0] != TRIAL_ROWS ||
      array_elements(found) != size + 2 * row)
    return false;
  double largest = 0;
  for (int64_t index = 0; index < size; index++)
    if (isfinite(element(known, index))) largest = fmax(largest, fabs(element(known, index)));
  const double rounding = largest * (known->dtype == FERRULE_REAL32 ? 1e-5 : 1e-12);
  for (int64_t index = 0; index < size; index++) {
    const double one = element(known, index), other = element(found, row + index);
    if (one != other && !(isnan(one) && isnan(other)) && !(fabs(one - other) <= rounding))
      return false;
  }
  return true;
}

static bool agree(const native_description *known, const native_description *found) {
  const fp_state host = fp_enter();
  bool is_same = known->result_count == found->result_count;
  for (int32_t index = 0; is_same && index < known->result_count; index++) {
    const ferrule_array *result = &known->results[index];
    is_same = !result->rank || has_same_rows(result, &found->results[index]);
  }
  fp_leave(host);
  return is_same;
}

ferrule_status batch_try_apart(model_call *call, batch given, bool *is_mixed) {
  const int64_t rows = batch_rows(given, call->self->settings.reversed);
  trial trials[] = {{.margin = 0}, {.margin = 1}, {.margin = 1, .is_poisoned = true}};
  bool has_run = true;
  *is_mixed = false;
  for (int each = 0; rows > 0 && has_run && !*is_mixed && each < 3; each++) {
    has_run = make_trial(call, given.inputs, rows, &trials[each]) == FERRULE_OK;
    *is_mixed = has_run && each && !agree(&trials[0].found, &trials[each].found);
  }
  for (int each = 0; each < 3; each++) trial_clear(&trials[each]);
  return has_run ? FERRULE_OK : NATIVE_NOT_COVERED;
}
