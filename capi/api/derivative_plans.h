/* The plans of a model's derivatives. They are made from its own plan's programs, and go with it.
 *
 * A plan's name says what it does, in lines. After the first, which is "gradient", "tangent" or
 * "jacobian", comes one for each array, in the order of strcmp, which is also that of its ports:
 *
 *   by KEY                     a gradient or a direction, for the input KEY
 *   of KEY                     a weight or a tangent, for the result KEY
 *   block N RESULT <tab> INPUT a Jacobian, where the input has N axes after those of its rows
 *   matrix N ...               the same, with the axes of the result merged, and those of the input
 *   y KEY                      the result itself
 *
 * Its inputs are the model's, and then the seeds. An input that is never read gets no line. */
#pragma once

#include "derivative_call.h"

typedef struct derivative_plans derivative_plans;

/* How calls whose arrays have the same keys, dtypes and ranks go to a plan. */
typedef struct route route;

derivative_plans *derivative_plans_new(void);
/* `self` may be NULL. */
void derivative_plans_free(derivative_plans *self);

/* Takes over `plan`, also on failure, as when `self` is NULL. It hides any earlier one of that
 * name. */
ferrule_status derivative_plans_add(derivative_plans *self, const char *name, native_plan *plan);
const native_plan *derivative_plans_find(const derivative_plans *self, const char *name);

/* Runs a call like an earlier one, whose arrays need be neither validated nor matched. Any failure
 * may be misleading, and NATIVE_NOT_COVERED means that there was no such call. */
ferrule_status derivative_plans_repeat(const derivative_plans *self, const derivative_call *call);

/* The route of a matched call, from the model's keys for the call's inputs and its results. The
 * caller frees `*found`. NATIVE_NOT_COVERED if no name can say it. */
ferrule_status route_new(const derivative_call *call, const char *const *input_keys,
                         const ferrule_array *results, route **found);
const char *route_name(const route *self);

/* Runs the call on the plan of the route's name, and remembers the route if that went well. */
ferrule_status derivative_plans_run(derivative_plans *self, const route *way,
                                    const derivative_call *call);
