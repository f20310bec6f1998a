/* Seeds that the caller does not give. */
#pragma once

#include "ferrule.h"

/* Points `*seed` at `storage`, with the value of FERRULE_SEED, if that is set. */
ferrule_status seed_from_environment(const int64_t **seed, int64_t *storage);

/* Another one in each run. It fits Fortran's default integer, so that any program can pass it back.
 */
int64_t seed_at_random(void);
