/* How a call for derivatives goes to its program.
 *
 * A program's name says what it does, in lines. After the first, which is "gradient", "tangent" or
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

#include "model/derivative_call.h"

/* How calls whose arrays have the same keys, dtypes and ranks go to a plan. */
typedef struct route route;

/* Runs a call like an earlier one, whose arrays need be neither validated nor matched. Any failure
 * may be misleading, and NATIVE_NOT_COVERED means that there was no such call. */
ferrule_status route_repeat(const programs *table, const derivative_call *call);

/* The route of a matched call, from the model's keys for the call's inputs and its results. The
 * caller frees `*found`. NATIVE_NOT_COVERED if no name can say it. */
ferrule_status route_new(const derivative_call *call, const char *const *input_keys,
                         const ferrule_array *results, route **found);
const char *route_name(const route *self);

/* Runs the call on the program of the route's name, and remembers the route if that went well. */
ferrule_status route_run(programs *table, const route *way, const native_plan *first,
                         const derivative_call *call);
