/* The kernels of the instruction set that this process uses. */
#pragma once

#include <stddef.h>

#include "format.h"

/* For one instruction set and one real kind. */
typedef struct {
  int32_t lanes;
  /* Whether a finite value in a line of this kind would become infinite in real32. */
  int (*overflows)(const char *data, ptrdiff_t count, ptrdiff_t stride);
} kernels;

typedef struct row_kernels row_kernels;
typedef struct sweep_kernels sweep_kernels;
typedef struct tensor_kernels tensor_kernels;
typedef struct map_kernels map_kernels;
typedef struct field_kernels field_kernels;
typedef struct matrix_kernels matrix_kernels;

typedef struct {
  const char *name;
  const kernels *of_kind[2];
  const row_kernels *rows[2];
  const sweep_kernels *sweeps[2];
  const tensor_kernels *tensors[2];
  const map_kernels *maps[2];
  const field_kernels *fields[2];
  const matrix_kernels *matrices[2][2]; /* first by whether they go side by side */
} kernel_set;

/* The index of a real dtype in the tables above. */
static inline int kind_of(int64_t dtype) { return dtype == FERRULE_REAL64; }
static inline int is_real(int64_t dtype) {
  return dtype == FERRULE_REAL32 || dtype == FERRULE_REAL64;
}
static inline ptrdiff_t real_size(int64_t dtype) { return dtype == FERRULE_REAL64 ? 8 : 4; }

/* The set that FERRULE_KERNELS names, or else the best that this CPU runs. */
ferrule_status kernels_select(const kernel_set **set);
