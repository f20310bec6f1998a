/* This folder's share of python/bridge.h. cffi reads this file. */
#pragma once

#include <stddef.h>

#include "ferrule.h"

#pragma GCC visibility push(default)

/* Call after torch is first imported: its large buffers are then reused, not faulted in anew. */
void ferrule_internal_keep_torch_memory(size_t most_bytes);

/* Bracket code that loads libraries, which are then bound to their own BLAS and not the host's. */
void ferrule_internal_blas_begin(void);
ferrule_status ferrule_internal_blas_end(void);

/* FERRULE_REBIND_BLAS. */
ferrule_status ferrule_internal_blas_setting(int32_t *is_on);

#pragma GCC visibility pop
