/* A plan in memory, after validation. */
#pragma once

#include "kernels.h"
#include "native.h"
#include "rows/row_kernels.h"
#include "tensors/program.h"

enum { SHORT_WAY_PORTS = 8 }; /* the most inputs, and the most results */

struct native_plan {
  _Atomic(native_plan *) next; /* in its program; the only member that changes */
  int32_t short_way_rank;      /* of the first input, or INT32_MIN if it has no short way */
  const kernel_set *kernels;
  plan_variant spec;
  const plan_port *inputs, *results;
  int32_t result_count;

  const plan_step *steps;
  uint32_t step_count;
  ptrdiff_t row_bytes;
  int32_t lanes;    /* the width of a block is a multiple of this */
  int64_t row_cost; /* roughly, in real32 multiply-adds */

  tensor_program *tensors; /* if it has no steps over rows, but a record */
  size_t sizes_bytes;      /* that the record needs while it is matched */
  bool has_state;
  native_state *state;

  void *owned;   /* its bytes, if they are its own */
  bytes forms[]; /* the first is the data section */
};

static inline const char *port_key(const native_plan *plan, const plan_port *port) {
  return (const char *)plan->forms[0].data + port->key;
}

/* Calls that use state take turns. NATIVE_STATE_IS_LENT if it is not here to be used. */
static inline ferrule_status take_turn(const native_plan *plan) {
  if (!plan->has_state) return FERRULE_OK;
  pthread_mutex_lock(&plan->state->turn);
  if (!plan->state->is_lent) return FERRULE_OK;
  pthread_mutex_unlock(&plan->state->turn);
  return NATIVE_STATE_IS_LENT;
}

static inline ferrule_status end_turn(const native_plan *plan, ferrule_status status) {
  if (plan->has_state) pthread_mutex_unlock(&plan->state->turn);
  return status;
}

/* Scratch memory for so many rows, and for the vector that may run over the last one's end. */
static inline size_t scratch_bytes(const native_plan *plan, int64_t rows) {
  return plan->row_bytes * rows + PLAN_ALIGNMENT;
}

static inline void run_steps_on_rows(const native_plan *plan, const frame *frame) {
  const plan_step *step = plan->steps, *end = step + plan->step_count;
  for (; step < end; step++) {
    plan->kernels->rows[kind_of(step->dtype)]->on_rows[step->kind](step, frame);
  }
}
