/* From a native trainer's fresh gradients to new weights: accumulation and clipping. */
#pragma once

#include "optimizer.h"

#define UNCHANGED "The weights and the optimiser are unchanged."

/* The first adds the pending gradients to the fresh ones, and finds all the memory that the second
 * needs. That keeps the sums or, if `is_due`, applies them, and makes the step's other changes. */
ferrule_status updates_prepare(optimizer *next, model_call *call, bool is_due);
ferrule_status updates_make(optimizer *next, bool is_due);

/* On several ranks: adds this rank's unshared gradients to the fresh ones. If `keeps`, the sums
 * become the unshared ones. */
ferrule_status updates_add_unshared(const char *name, progress *self, bool keeps);
