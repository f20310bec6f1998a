/* FERRULE_PROFILE: a summary of calls at exit, or a trace of them. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "ferrule.h"

extern atomic_bool profile_is_on;

static inline bool profiling(void) {
  return __builtin_expect(atomic_load_explicit(&profile_is_on, memory_order_relaxed), 0);
}

/* Turns profiling on if FERRULE_PROFILE asks for it and it is not on yet. */
ferrule_status profile_configure(void);

typedef struct {
  int64_t nanoseconds, bytes_copied;
} profile_mark;

profile_mark profile_now(void);

/* Records that this thread spent the time since `start` on `action` for the model `subject`. */
void profile_record(profile_mark start, const char *subject, const char *action,
                    const char *engine);
