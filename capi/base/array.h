/* Checks and copies on array descriptors. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "ferrule.h"

/* Bytes in one element, or 0 for an unknown dtype. */
size_t dtype_size(int32_t dtype);
const char *dtype_name(int32_t dtype);

static inline bool dtype_is_real(int32_t dtype) {
  return dtype == FERRULE_REAL16 || dtype == FERRULE_REAL32 || dtype == FERRULE_REAL64;
}

static inline bool dtype_is_integer(int32_t dtype) {
  return dtype >= FERRULE_INT8 && dtype <= FERRULE_UINT8;
}

/* 0 or 1 for one bool or integer on the host, and -1 for anything else, valid or not. */
int array_truth(const ferrule_array *array);

static inline bool array_has_key(const ferrule_array *array) { return array->key && *array->key; }

int64_t array_elements(const ferrule_array *array);
bool array_is_contiguous(const ferrule_array *array);

/* Sets row-major strides for the array's dtype and shape. */
void array_set_contiguous(ferrule_array *array);

/* Refuses a descriptor that cannot be right. Messages call it "`role` `index + 1`". */
ferrule_status array_validate(const ferrule_array *array, const char *role, int32_t index);

/* Copies between host arrays of one shape and dtype that do not overlap. */
void array_copy(const ferrule_array *target, const ferrule_array *source);

/* Room for a shape as text. */
typedef struct {
  char text[FERRULE_MAX_RANK * 22 + 16];
} shape_text;

/* "(3, 4)", last axis first if `reversed`. A negative extent reads "batch". */
shape_text format_shape(int32_t rank, const int64_t *shape, bool reversed);

/* Refuses the caller's output number `index` unless it can take a result of this dtype and shape,
 * which is in the model's axis order. `model` names the model in the message. */
ferrule_status array_check_output(const char *model, bool reversed, int32_t index,
                                  const ferrule_array *output, int32_t dtype, int32_t rank,
                                  const int64_t *shape);

/* The same for an array in any `role`, which must fit `like`. Messages call that `what`. */
ferrule_status array_check_like(const char *model, bool reversed, const char *role, int32_t index,
                                const ferrule_array *array, const char *what,
                                const ferrule_array *like);

/* `shape` is in the opposite order to the array's if `reversed`. */
bool array_has_shape(const ferrule_array *array, int32_t rank, const int64_t *shape, bool reversed);

/* Copies a valid descriptor, with its axes last to first if `reversed`. */
void array_reorder(ferrule_array *copy, const ferrule_array *array, bool reversed);
