/* Runs a plan for gradients. If its rows are independent, a large batch goes through it in pieces,
 * so that scratch memory does not grow with the batch. Their sizes follow from the plan and the
 * batch alone, and their gradients add up in order, so threads change no bit. */
#pragma once

#include "native/native.h"
#include "progress.h"

typedef struct {
  int32_t input;
  char key[24]; /* of its result */
} input_gradient;

typedef struct pieces {
  progress *of;
  const twister *stream;
  /* The plan's inputs, with a place for the noise as the last. The gradients by the model's inputs
   * follow, and then room for one array for each entry of the description, and two more. */
  ferrule_array *arrays;
  int32_t input_count, gradient_count;
  const input_gradient *by;
  double *loss; /* NULL unless it is a step */
  /* Called before the plan runs, in the default floating-point state. It may be NULL. */
  ferrule_status (*prepare)(struct pieces *, bool is_divided);
} pieces;

ferrule_status pieces_run(pieces *self, const native_plan *first, const native_settings *settings);
