/* The memory that callers have lent for reading only. A view of it that comes back from torch has
 * lost that mark, and is known again by its address. */
#pragma once

#include <stdbool.h>

#include "ferrule.h"

typedef struct read_only_range {
  uintptr_t start, end;
  struct read_only_range *next, **link;
} read_only_range;

/* `range` is the caller's, and stays in use until read_only_remove. */
void read_only_add(read_only_range *range, const ferrule_array *array);
void read_only_remove(read_only_range *range);

bool read_only_holds(const void *address);
