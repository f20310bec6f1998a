/* Seeds that the caller does not give. */
#pragma once

#include "ferrule.h"

/* Points `*seed` at `storage`, with the value of FERRULE_SEED, if that is set. */
ferrule_status seed_from_environment(const int64_t **seed, int64_t *storage);

/* A plan's noise follows from the seed and its count of draws. Ranks that share FERRULE_SEED start
 * that count far apart, which leaves draws by `noise_key` alike. ferrule/_model/stream.py has this
 * number too. */
#define DRAWS_PER_RANK (INT64_C(1) << 40)

/* Another one in each run. It fits Fortran's default integer, so that any program can pass it back.
 */
int64_t seed_at_random(void);
