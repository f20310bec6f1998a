/* A plan in memory, after validation. Nothing in it changes while it is open. */
#pragma once

#include "kernels.h"
#include "native.h"
#include "rows/row_kernels.h"
#include "tensors/program.h"

enum { SHORT_WAY_PORTS = 8 }; /* the most inputs, and the most results */

/* A variant, with what calls need of it worked out. */
typedef struct {
  plan_variant spec;
  const plan_port *inputs, *results;
  const plan_step *steps;
  tensor_program *tensors; /* if it has no steps over rows, but a record */
  int32_t lanes;           /* the width of a block is a multiple of this */
  int64_t row_cost;        /* roughly, in real32 multiply-adds */
} variant;

struct native_plan {
  const kernel_set *kernels;
  const char *data;
  bytes *forms; /* the first is `data` */
  ptrdiff_t row_bytes;
  int32_t result_count, variant_count;
  int32_t most_ports; /* of any variant */
  size_t sizes_bytes; /* that a tensor variant needs while it is matched */
  bool has_state;
  native_state *state;
  unsigned generation; /* of the state, when it was attached */
  /* For each rank of the first input, the first variant that has the short way, or NULL. */
  const variant *short_ways[FERRULE_MAX_RANK + 1];
  char *bytes; /* if they are its own */
  variant variants[];
};

static inline const char *port_key(const native_plan *plan, const plan_port *port) {
  return plan->data + port->key;
}

/* Calls that use state take turns. */
static inline void take_turn(const native_plan *plan) {
  if (plan->has_state && plan->state) pthread_mutex_lock(&plan->state->turn);
}

static inline ferrule_status end_turn(const native_plan *plan, ferrule_status status) {
  if (plan->has_state && plan->state) pthread_mutex_unlock(&plan->state->turn);
  return status;
}

/* Scratch memory for so many rows, and for the vector that may run over the last one's end. */
static inline size_t scratch_bytes(const native_plan *plan, int64_t rows) {
  return plan->row_bytes * rows + PLAN_ALIGNMENT;
}

static inline void run_steps_on_rows(const native_plan *plan, const variant *variant,
                                     const frame *frame) {
  const plan_step *step = variant->steps, *end = step + variant->spec.step_count;
  for (; step < end; step++) {
    plan->kernels->rows[kind_of(step->dtype)]->on_rows[step->kind](step, frame);
  }
}
