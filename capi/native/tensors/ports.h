/* How the caller's arrays and the state reach a stage's buffers: lent where they can be, and copied
 * otherwise. */
#pragma once

#include "run_steps.h"
#include "tensor_call.h"

/* The steps of checks and updates have this bit in their need, and few results do. */
static const uint64_t NO_RESULT = UINT64_C(1) << 63;

/* An input, or a slot of the state. */
static inline const ferrule_array *given(const tensor_call *call, const stage *stage,
                                         int64_t port) {
  if (port < stage->header.inputs) return call->inputs[port];
  return state_find(call->state, stage->data + stage->ports[port].key);
}

static inline int32_t own_axis(const ferrule_array *array, bool reversed, int32_t axis) {
  return reversed ? array->rank - 1 - axis : axis;
}

static inline int64_t given_extent(const tensor_call *call, const stage *stage, int64_t port,
                                   int32_t axis) {
  const ferrule_array *array = given(call, stage, port);
  return array->shape[own_axis(array, call->reversed && port < stage->header.inputs, axis)];
}

static inline int64_t port_of(const stage *stage, const tensor_argument *output) {
  return stage->header.inputs + stage->header.slots + output->port;
}

/* Which results the steps may write straight to the caller's arrays. */
typedef enum { DIRECT_NONE, DIRECT_AFTER_CHECKS, DIRECT_ALL } directness;

/* Takes the inputs' rows from `first` on through the steps. */
ferrule_status ports_compute(const tensor_call *call, step_runner *runner, bound_stage *bound,
                             directness direct, int cut, int64_t first);

/* Writes the results that the steps did not write straight to the outputs. */
void ports_deliver(const tensor_call *call, const step_runner *runner, const bound_stage *bound,
                   int cut, int64_t first);

ferrule_array port_as_array(const stage *stage, const bound_stage *bound, int64_t port,
                            bool reversed);

ferrule_status ports_reserve_updates(const tensor_call *call, const stage *stage,
                                     const bound_stage *bound);

void ports_store_updates(const tensor_call *call, const step_runner *runner,
                         const bound_stage *bound);
