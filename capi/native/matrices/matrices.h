/* The steps that factor matrices and solve with their factors. tensors/record.h has their operands.
 */
#pragma once

#include "tensors/jobs.h"

enum { FACTOR_CHOLESKY, FACTOR_LU, FACTOR_EIGEN, FACTOR_MIRRORED_EIGEN, FACTOR_SVD, FACTOR_KINDS };

enum {
  SOLVE_LOWER = 1, /* first with this triangle, */
  SOLVE_UPPER = 2, /* and then with this one */
  SOLVE_UNIT_LOWER = 4,
  SOLVE_UNIT_UPPER = 8
};

enum { SOLVED_COLUMNS = 256 }; /* of one task */

/* All operands have the same leading axes, and the last of those counts the matrices of a task. */
typedef struct {
  const view *results, *from;
  const view *sides, *pivots; /* of a solve; the pivots may be NULL */
  int64_t how;                /* a FACTOR_ kind, or SOLVE_ flags */
  int64_t rows, columns;      /* of `from` */
  int64_t groups, column_blocks, tasks;
  double cost; /* of one task */
  const matrix_kernels *kernels;
} matrix_job;

/* For one instruction set, one real kind and one layout of kernels/numbers.h. */
struct matrix_kernels {
  int32_t together; /* the matrices of one task */
  job_kernel *run;
  size_t (*scratch_bytes)(const matrix_job *job);
};

static inline int64_t rows_of(const view *of) { return of->shape[of->rank - 2]; }
static inline int64_t columns_of(const view *of) { return of->shape[of->rank - 1]; }

/* False if the operands do not fit each other. */
bool matrix_prepare(matrix_job *job, const kernel_set *kernels, bool solves, int64_t how,
                    const view *operands, int64_t count);
