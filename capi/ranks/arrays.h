/* Collectives on host arrays of any kind and strides, which are alike on all ranks. */
#pragma once

#include "mpi.h"

/* A broadcast if `operation` is NULL. The elements travel in row-major order. */
ferrule_status ranks_exchange(ranks self, const ferrule_array *array, const char *operation,
                              int32_t root);
