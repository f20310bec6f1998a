/* This folder's share of python/bridge.h. cffi reads this file. */
#pragma once

#include <stddef.h>

#pragma GCC visibility push(default)

/* Call after torch is first imported: its large buffers are then reused, not faulted in anew. */
void ferrule_internal_keep_torch_memory(size_t most_bytes);

/* Bracket code that loads libraries, which are then bound to their own BLAS and not the host's. */
void ferrule_internal_blas_begin(void);
void ferrule_internal_blas_end(void);

#pragma GCC visibility pop
