/* Values that real32 cannot hold. */
#pragma once

#include <stdbool.h>

#include "kernels.h"

static inline bool narrows(const ferrule_array *target, int64_t source_dtype) {
  return target->dtype == FERRULE_REAL32 && source_dtype == FERRULE_REAL64;
}

/* Whether a finite value of a real64 array would become infinite. */
bool overflows_real32(const kernel_set *kernels, const ferrule_array *array);

/* Refuses a real64 result that overflows the caller's real32 output of that index. */
ferrule_status check_result_fits(const kernel_set *kernels, const char *name, int32_t output,
                                 const ferrule_array *result);
