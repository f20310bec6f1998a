/* How many threads a call may use. */
#pragma once

#include "ferrule.h"

/* FERRULE_THREADS, or 0 if it is not set. */
ferrule_status threads_from_environment(int32_t *threads);

/* Lets the environment have its say in the `threads` of a model's load options. */
ferrule_status threads_resolve(int32_t *threads);

/* `requested` is the model's setting, or 0 to choose: 1 inside a parallel region or under MPI, else
 * the host's OpenMP count. The result never exceeds the affinity mask. */
int32_t threads_for_call(int32_t requested);

/* The rank that an MPI launcher or Slurm gave this process, or -1. */
int launcher_rank(void);
