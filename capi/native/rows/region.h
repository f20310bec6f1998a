/* A region: per-row work inside a tensor variant, such as the sweeps over a potential's edges. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/bytes.h"
#include "kernels.h"

/* A contiguous row-major array of `count` elements, of which 64 bytes beyond the end may be read.
 * `data` is NULL for a result that nobody wants. */
typedef struct {
  char *data;
  int64_t count;
  int32_t dtype;
} region_operand;

/* For a plan that is being opened. The record is aligned to 8 bytes. */
bool region_is_valid(const char *record, size_t size, const bytes *forms, size_t form_count);

/* The operands are the inputs and then the results. It checks the sizes against their counts, and
 * returns NATIVE_BAD_INDEX for an index that is out of range. */
ferrule_status region_run(const char *record, const bytes *forms, const kernel_set *kernels,
                          const int64_t *sizes, int32_t size_count, const region_operand *operands,
                          int32_t operand_count, int32_t threads);
