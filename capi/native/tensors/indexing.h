/* Steps that are driven by indices, or make them. */
#pragma once

#include "jobs.h"

/* `walked` is the target of a gather or the source of a scatter, and has the shape of `index`.
 * `picked` is the other. Its stride along the axis is apart, and 0 in `picked_strides`. */
typedef struct {
  const view *walked, *picked, *index;
  int64_t picked_strides[FERRULE_MAX_RANK], axis_extent, axis_stride;
  int32_t code;       /* that a scatter combines with */
  plane_kernel *copy; /* for the runs of a gather */
} indexed_job;

/* Whether a gather takes whole lines through `copy`. */
bool takes_long_runs(const indexed_job *job);

typedef struct {
  const view *to;
  uint64_t start, for_each_row;
  const int64_t *first_row;
} iota_job;

/* A task is a line along the last axis. A scatter's tasks must run in order. */
job_kernel gather_run, scatter_run;
job_kernel iota_run;
/* Its job is the view of a scalar. */
job_kernel check_run;

bool indices_are_valid(const indexed_job *job);
bool is_true(const view *scalar);
bool scatter_knows(int32_t dtype, int64_t code);
