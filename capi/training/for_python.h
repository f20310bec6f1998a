/* What this folder offers the Python runtime. cffi reads this file. None of it is in the ABI. */
#pragma once

#include <stddef.h>

#include "ferrule.h"

#pragma GCC visibility push(default)

/* Settings are as in settings.h, and packed as in native/state.h. The caller frees `*packed`. */
ferrule_status ferrule_internal_settings_parse(const ferrule_setting *given, int32_t count,
                                               void **packed, size_t *size);
double ferrule_internal_settings_rate(const void *packed, size_t size, int64_t updates);
int32_t ferrule_internal_setting_is_saved(const char *key);

#pragma GCC visibility pop
