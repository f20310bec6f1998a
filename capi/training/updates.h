/* From a native trainer's gradients to new weights. The optimisers are programs, which
 * ferrule/_native/training/optimizers.py makes. Such a program's name has the lines "update", the
 * dtype, the optimiser and each moment. It takes one parameter's arrays and a vector of numbers. */
#pragma once

#include "model/dispatch.h"
#include "progress.h"

#define UNCHANGED "The weights and the optimiser are unchanged."

/* Adds the fresh gradients to those that are pending and, if `is_due`, applies them all. A failure
 * changes nothing. */
ferrule_status updates_take(model_call *call, progress *self, bool is_due);

/* On several ranks. The first adds the fresh gradients to this rank's unshared ones. The second
 * adds those to the fresh ones, and makes sure that `updates_take` will find its program. */
ferrule_status updates_keep_unshared(model_call *call, progress *self);
ferrule_status updates_prepare(model_call *call, progress *self, bool is_due);
