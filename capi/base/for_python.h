/* This folder's share of python/bridge.h. cffi reads this file. */
#pragma once

#include <stddef.h>

#include "ferrule.h"

#pragma GCC visibility push(default)

ferrule_status ferrule_internal_check_output(const char *model, int32_t reversed, int32_t index,
                                             const ferrule_array *output, int32_t dtype,
                                             int32_t rank, const int64_t *shape);

/* FERRULE_PROFILE. A record covers the time and the copies since what `now` gave on this thread. */
ferrule_status ferrule_internal_profile_configure(int32_t *is_on);
void ferrule_internal_profile_copied(int64_t bytes);
void ferrule_internal_profile_now(int64_t *nanoseconds, int64_t *bytes);
void ferrule_internal_profile_record(int64_t nanoseconds, int64_t bytes, const char *subject,
                                     const char *action, const char *engine);

#pragma GCC visibility pop
