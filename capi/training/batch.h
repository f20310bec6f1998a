/* A step's batch, and what must be known of it if it is part of a larger one. These functions leave
 * what they cannot tell to torch, with NATIVE_NOT_COVERED. */
#pragma once

#include "model/dispatch.h"
#include "progress.h"

typedef struct {
  array_list inputs, targets;
  const ferrule_array *masks; /* one for each target, or NULL */
  const double *counts;       /* what each target's mean is over on all ranks, or NULL */
  const twister *stream;      /* to draw from in place of the trainer's, or NULL */
} batch;

/* If only the inputs or only the targets are empty, the shapes are wrong. */
bool batch_is_empty(batch given);

/* The targets' rows, or -1 if the batch is not made of rows. */
int64_t batch_rows(batch given, bool reversed);

/* For each target, what its loss is a mean over. */
ferrule_status batch_count(batch given, const progress *of, bool reversed, double *counts);

/* Whether trials show that the model's rows affect each other. The batch is not empty. */
ferrule_status batch_try_apart(model_call *call, batch given, bool *is_mixed);
