/* The native gradients by a model's parameters. ferrule/_native/training/gradients.py makes their
 * programs, whose names have lines as those of api/routes.h do:
 *
 *   step       then for each target its loss, or "classes", and its key; then "mask" if it has one.
 *              After the model's inputs come those arrays, and a vector of the loss's numbers.
 *   backward   then "of" for each weight, and "by" for each gradient by an input.
 *
 * Both give each parameter's gradient under its name, on one axis, and which of them have any. */
#pragma once

#include "model/dispatch.h"
#include "progress.h"

typedef struct {
  array_list inputs, targets;
  const ferrule_array *masks; /* one for each target, or NULL */
  const double *counts;       /* what each target's mean is over on all ranks, or NULL */
} batch;

/* They fill `fresh` and `is_fresh` of the trained parameters, and change nothing else there. */
ferrule_status gradients_of_loss(model_call *call, progress *self, batch given, double *loss);
ferrule_status gradients_of_sum(model_call *call, progress *self, array_list inputs,
                                array_list weights, array_list gradients);
