/* The calling thread's error message and returned text. */
#pragma once

#include <stddef.h>

#include "ferrule.h"

/* Sets the message and returns `status`. An argument may be the current message. */
ferrule_status fail(ferrule_status status, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));

/* Fails because the pointer argument `name` is NULL. */
ferrule_status fail_null(const char *name) __attribute__((cold));

ferrule_status fail_memory(void) __attribute__((cold));

static inline ferrule_status check_list(const void *items, int32_t count, const char *name) {
  if (count < 0)
    return fail(FERRULE_ERROR_ARGUMENT, "The count of %s is negative: %d.", name, count);
  return items || count == 0 ? FERRULE_OK : fail_null(name);
}

/* Hands a copy of `bytes` to the caller, as ferrule.h promises for text. */
ferrule_status return_text(const char *bytes, size_t length, const char **text, int64_t *size);

#define TRY(call)                          \
  do {                                     \
    ferrule_status tried = (call);         \
    if (tried != FERRULE_OK) return tried; \
  } while (0)
