/* One call: the caller's arrays matched to the ports of a plan. */
#pragma once

#include "plan.h"
#include "workspace.h"

/* A caller's array and the port that it fills or takes. */
typedef struct {
  const plan_port *port;
  const ferrule_array *array;
  ptrdiff_t offset; /* in a row of scratch memory */

  /* How to walk the array, which execute() works out. */
  const copy_kernels *copy;
  int32_t rank; /* of one row, after merging; at least 1 */
  int64_t extents[FERRULE_MAX_RANK], strides[FERRULE_MAX_RANK];
  int64_t batch_strides[FERRULE_MAX_RANK];
} binding;

typedef struct {
  const native_plan *plan;
  bool reversed;
  binding *bindings; /* the inputs that are read, and then the outputs */
  int32_t input_count, output_count;
  int32_t batch_rank;
  int64_t batch[FERRULE_MAX_RANK];
  int64_t rows;
  tensor_call tensors; /* for a tensor variant, which has no batch */
} call;

/* Why a plan does not take some inputs, from the furthest miss to the nearest. */
typedef enum {
  MISS_DEVICE,
  MISS_TOO_MANY,
  MISS_UNKNOWN_KEY,
  MISS_REPEATED_KEY,
  MISS_LACKING,
  MISS_OPTIONAL,
  MISS_DTYPE,
  MISS_RANK,
  MISS_SHAPE,
  MISS_JOINED_WIDTH,
  MISS_BATCH_DIFFERS,
  MISS_SIZES_DIFFER,
  MISS_BATCH_RANGE,
  MISS_CONDITION,
  MISS_FLAG,
  MISS_FAILED, /* matching failed: `tensors.failure` and the message are set */
  MISS_NONE
} miss_kind;

typedef struct {
  miss_kind kind;
  const ferrule_array *array; /* the input at fault, if one is */
  const plan_port *port;
} miss;

/* The caller's index of an axis that is given in the model's order. */
static inline int32_t caller_axis(const call *call, const ferrule_array *array, int32_t axis) {
  return call->reversed ? array->rank - 1 - axis : axis;
}

ferrule_status validate_inputs(const ferrule_array *inputs, int32_t input_count,
                               int32_t output_count);

/* Binds valid inputs to one plan, and finds the batch's shape. It needs the plan's turn. */
miss match_plan(call *call, const native_plan *plan, const native_settings *settings,
                const ferrule_array *inputs, int32_t input_count, int32_t output_count);

/* The same for the first plan of a program that takes them, or else NATIVE_NOT_COVERED. If it
 * succeeds, the caller has that plan's turn. */
ferrule_status match_program(call *call, const native_plan *first, const native_settings *settings,
                             const ferrule_array *inputs, int32_t input_count,
                             int32_t output_count);

/* A result's shape, in the model's axis order. */
void result_shape(const call *call, const plan_port *port, int64_t *shape);

/* Runs the steps from the bound inputs to the bound outputs. An output must not overlap an input,
 * unless there is only one row. */
ferrule_status execute(call *call, workspace *space, int32_t threads);

/* Appends a port's key to a list in a message. */
void list_key(char *text, size_t size, const native_plan *plan, const plan_port *port);
