/* FTorch's rules for a call, on the native engine. _runtime/ftorch_rules.py has them for the rest.
 */
#pragma once

#include "model/model.h"

/* native_forward for a model that `follows_ftorch`. No plan covers one that `writes_inputs`. Once
 * the outputs have differed from the results, `needs_fitting` spares calls the vain first try. */
ferrule_status ftorch_forward(model *self, const native_plan *plan, const ferrule_array *inputs,
                              int32_t input_count, const ferrule_array *outputs,
                              int32_t output_count);
