/* Autograd for a call that ran on a plan. Its results remember the call, which is their origin, and
 * `backward` is a call for gradients. Python joins an origin to torch's graph if it must. */
#pragma once

#include "dict.h"
#include "model/model.h"

/* Whether any of the inputs requires gradients. */
bool origin_is_needed(const dict *inputs);

/* Whether the gradients that these inputs require can be had without a graph in torch. */
bool origin_can_track(model *self, const dict *inputs);

/* Makes the call, which ran on a plan without state, the origin of its real results, if any input
 * requires gradients. */
ferrule_status origin_record(model *self, const dict *inputs, const dict *results);

/* Each returns false, and does nothing, where Python has the tensor's graph or must refuse. */
bool origin_backward(tensor *result, tensor *seed, bool retain_graph, ferrule_status *status);
bool origin_read_gradient(tensor *leaf, ferrule_tensor *gradient, ferrule_status *status);
bool origin_zero_gradient(tensor *leaf);
