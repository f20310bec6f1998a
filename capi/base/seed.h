/* The seed that the environment gives to every model. */
#pragma once

#include "ferrule.h"

/* Points `*seed` at `storage`, with the value of FERRULE_SEED, if that is set. */
ferrule_status seed_from_environment(const int64_t **seed, int64_t *storage);
