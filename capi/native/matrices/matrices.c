#include "matrices.h"

#include <string.h>

/* Up to these orders, several matrices go faster side by side. Rotations wait for each other, and
 * so gain for longer. */
enum { MOST_ELIMINATED_ABREAST = 24, MOST_ROTATED_ABREAST = 48, LEAST_ABREAST = 3 };

static bool has_extents(const view *of, int64_t rows, int64_t columns) {
  return rows_of(of) == rows && columns_of(of) == columns;
}

/* A result that is not wanted has no rows. */
static bool may_hold(const view *of, int64_t rows, int64_t columns) {
  return has_extents(of, rows, columns) || has_extents(of, 0, columns);
}

static bool are_factors(const matrix_job *job, int64_t count) {
  const view *to = job->results;
  const int64_t m = job->rows, n = job->columns;
  switch (job->how) {
    case FACTOR_CHOLESKY:
      return count == 1 && m == n && may_hold(to, n, n);
    case FACTOR_LU:
      return count == 4 && m == n && may_hold(to, n, n) && may_hold(to + 1, 1, n) &&
             may_hold(to + 2, 1, 1) && may_hold(to + 3, 1, 1);
    case FACTOR_EIGEN:
    case FACTOR_MIRRORED_EIGEN:
      return count == 2 && m == n && may_hold(to, 1, n) && may_hold(to + 1, n, n);
    case FACTOR_SVD:
      return count == 3 && m >= n && may_hold(to, 1, n) &&
             (may_hold(to + 1, n, m) || has_extents(to + 1, m, m)) && may_hold(to + 2, n, n);
    default:
      return false;
  }
}

static bool are_solvable(const matrix_job *job) {
  const int64_t n = job->rows, count = columns_of(job->sides);
  return job->columns == n && rows_of(job->sides) == n && has_extents(job->results, n, count) &&
         (!job->pivots || has_extents(job->pivots, 1, n));
}

bool matrix_prepare(matrix_job *job, const kernel_set *kernels, bool solves, int64_t how,
                    const view *operands, int64_t count) {
  const int32_t rank = count ? operands->rank : 0;
  if (rank < 3 || !is_real(operands->dtype) || (solves && count != 3 && count != 4)) return false;
  for (const view *of = operands; of < operands + count; of++) {
    if (of->rank != rank || of->dtype != operands->dtype ||
        memcmp(of->shape, operands->shape, (rank - 2) * sizeof *of->shape))
      return false;
  }
  const view *from = solves ? operands + 1 : operands + count - 1;
  *job = (matrix_job){.results = operands,
                      .from = from,
                      .sides = solves ? operands + 2 : NULL,
                      .pivots = solves && count == 4 ? operands + 3 : NULL,
                      .how = how,
                      .rows = rows_of(from),
                      .columns = columns_of(from)};
  if (!(solves ? are_solvable(job) : are_factors(job, count - 1))) return false;
  const int64_t width = solves ? columns_of(job->sides) : job->columns;
  /* Rows are numbered in reals, and the size of the scratch memory must not overflow. */
  if (job->rows > 1 << 24) return false;

  const bool rotates = !solves && how >= FACTOR_EIGEN;
  const int64_t batch = from->shape[rank - 3];
  const int64_t most = rotates ? MOST_ROTATED_ABREAST : MOST_ELIMINATED_ABREAST;
  const bool is_abreast = batch >= LEAST_ABREAST && job->rows * width <= most * most;
  job->kernels = kernels->matrices[is_abreast][kind_of(from->dtype)];
  job->groups = parts_of(batch, job->kernels->together);
  job->column_blocks = solves ? parts_of(width, SOLVED_COLUMNS) : 1;
  job->tasks = solves && !job->rows ? 0 : job->groups * job->column_blocks;
  for (int32_t i = 0; i < rank - 3; i++) job->tasks *= from->shape[i];
  job->cost = (double)job->kernels->together * job->rows * (job->columns + 16) *
              least_of(width, SOLVED_COLUMNS) * (rotates ? 16 : 1);
  return true;
}
