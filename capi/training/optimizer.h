/* Runs an optimiser in place, on the store's weights and the trainer's moments. The optimisers are
 * programs, which ferrule/_native/training/optimizers.py makes. Such a program's name has the lines
 * "update", the dtype, the optimiser and each moment. It takes a vector of numbers, and then some
 * elements of the weights, of the gradient and of each moment. */
#pragma once

#include "model/dispatch.h"
#include "progress.h"

enum { RATE, COUNT, SCALE, BOUND, FIRST_SETTING, NUMBERS = FIRST_SETTING + 8 };

typedef struct {
  model *subject;
  progress *of;
  double numbers[NUMBERS]; /* the caller gives RATE, SCALE and BOUND */
  char name[128];
  int moment_count;
} optimizer;

/* Finds its program and all the memory that it needs, and lists the parameters that have a fresh
 * gradient in `learned`. */
ferrule_status optimizer_prepare(optimizer *self, model_call *call);

/* Work for `model_learn`. It fails only if the model has changed meanwhile, and then at once. */
ferrule_status optimizer_run(void *self);
