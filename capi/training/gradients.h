/* The native gradients by a model's parameters. ferrule/_native/training/gradients.py makes their
 * programs, whose names have lines as those of api/routes.h do:
 *
 *   step       then for each target its loss, or "classes", and its key; then "mask" if it has one.
 *              After the model's inputs come those arrays, and a vector of the loss's numbers.
 *              A loss from a file is "file,NAME,KIND,rows,EXTENTS", by the target's kind and shape.
 *   backward   then "of" for each weight, and "by" for each gradient by an input.
 *
 * Both give each parameter's gradient under its name, on one axis, and which of them have any. A
 * step also gives the new value of all else that it changes, by the keys of changes.h. */
#pragma once

#include "batch.h"

/* They fill `fresh` and `is_fresh` of the trained parameters, and `changes`. Nothing else there
 * changes. */
ferrule_status gradients_of_loss(model_call *call, progress *self, batch given, double *loss);
ferrule_status gradients_of_sum(model_call *call, progress *self, array_list inputs,
                                array_list weights, array_list gradients);
