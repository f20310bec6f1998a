/* Checkpoints of a trainer that has only run natively. Both leave all else to the runtime, with
 * NATIVE_NOT_COVERED. */
#pragma once

#include "model/model.h"
#include "progress.h"

ferrule_status checkpoint_save(model *subject, const progress *of, const char *path);
ferrule_status checkpoint_restore(model *subject, progress *of, const char *path);
