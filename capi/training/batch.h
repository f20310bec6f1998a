/* What a step on several ranks must know of a rank's batch. Both functions leave what they cannot
 * tell to torch, with NATIVE_NOT_COVERED. */
#pragma once

#include "gradients.h"

/* If only the inputs or only the targets are empty, the shapes are wrong. */
bool batch_is_empty(batch given);

/* For each target, what its loss is a mean over. */
ferrule_status batch_count(batch given, const native_state *settings, bool reversed,
                           double *counts);

/* Succeeds if trials show that the model's rows do not affect each other, or if the batch, which is
 * not empty, is not made of rows. */
ferrule_status batch_try_apart(model_call *call, batch given);
