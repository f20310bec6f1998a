/* Results that are computed only if somebody takes them from their dict.
 *
 * A potential returns some twenty results, of which a simulation reads three. The model remembers
 * which have been taken, and later calls compute just those. The others follow on demand, from a
 * copy of the inputs, with the bits that they would have had. */
#pragma once

#include "dict.h"
#include "model/model.h"

/* Runs the plan for those of `outputs` that are expected to be taken. They are the tensors of
 * `results`, in order, which keeps what the others need. The list is used up. */
ferrule_status forward_deferring(model *self, const native_plan *plan,
                                 const native_settings *settings, const ferrule_array *inputs,
                                 int32_t input_count, ferrule_array *outputs, dict *results);
