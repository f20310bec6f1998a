/* Checkpoints of a trainer that has only run natively. All else is left to the runtime, with
 * NATIVE_NOT_COVERED. `ranks` may be NULL. Otherwise the calls are collective, and only rank 0
 * opens its `path`. */
#pragma once

#include "model/model.h"
#include "team.h"

ferrule_status checkpoint_save(model *subject, const progress *of, team *ranks, const char *path);
ferrule_status checkpoint_restore(model *subject, progress *of, team *ranks, const char *path);

/* Gives the other ranks the parameters, statistics and state of rank 0. */
ferrule_status checkpoint_share_weights(model *subject, progress *of, team *ranks);
