/* A program of stages, and what a call brings to it. */
#pragma once

#include "halo.h"
#include "stage.h"
#include "state.h"

typedef struct {
  int64_t stage_count;
  stage stages[];
} tensor_program;

static inline const stage *last_stage(const tensor_program *program) {
  return &program->stages[program->stage_count - 1];
}

/* A caller's array, and the number of the input or result that it is. */
typedef struct {
  const ferrule_array *array;
  int64_t port;
} tensor_argument;

typedef struct {
  const tensor_program *program;
  const char *name; /* of the model, for messages */
  bool reversed;
  int32_t threads; /* for threads_for_call */
  halo_call *halo;
  native_state *state;
  const ferrule_array **inputs;
  tensor_argument *outputs;
  int32_t output_count;

  /* What tensors_match finds: the last stage's symbols and early formulas; or why it does not fit.
   */
  int64_t *sizes;
  int64_t misfit_port;
  const char *unmet;
  ferrule_status failure;
} tensor_call;
