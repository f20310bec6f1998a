/* The cache of checked plans, from which a model that has been loaded before starts without Python.
 * An entry is a bundle that lacks the model. ferrule/_model/plan_cache.py writes them. */
#pragma once

#include "bundle.h"

/* Refuses a variable of the cache, or of sharing, that makes no sense. */
ferrule_status cache_check_settings(void);

bool cache_is_on(void);

/* Whether FERRULE_SHARE_WEIGHTS asks for bundles to be mapped. */
bool weights_are_shared(void);

/* The entry of this digest and precision, or NULL. A damaged one counts as none. `path` is for
 * messages. */
bundle *cache_find(const char *path, const char *digest, const char *precision);

/* By the option `preload` or by FERRULE_PRELOAD. What that runs may differ from run to run. */
bool preloads_something(const char *option);
