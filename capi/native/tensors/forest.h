/* The sum of many decision trees, which ferrule/_native/ir/definitions/forests.py describes. */
#pragma once

#include "jobs.h"

typedef struct {
  const view *to, *x, *nodes, *leaves;
  int64_t trees;
} forest_job;

/* A task is this many rows. They go through a tree while it is in the nearest cache. */
enum { FOREST_ROWS = 128 };

job_kernel forest_run;
