/* Each matrix step, from its operands through scratch memory to its results.
 *
 * Each function first takes its memory, and without a group of matrices it does nothing more. */
#pragma once

#include "elimination.h"
#include "rotations.h"

typedef void matrix_function(const matrix_job *job, arena *memory, const group *own);

static void cholesky(const matrix_job *job, arena *memory, const group *own) {
  const matrix a = new_matrix(memory, job->rows, job->rows);
  if (!own) return;
  read_matrix(a, job->from, own);
  factor_cholesky(a, job->rows);
  write_matrix(job->results, a, own);
}

static void lu(const matrix_job *job, arena *memory, const group *own) {
  const int64_t order = job->rows;
  const matrix a = new_matrix(memory, order, order), pivots = new_matrix(memory, 1, order);
  if (!own) return;
  read_matrix(a, job->from, own);
  factor_lu(a, order, pivots.start);
  write_matrix(&job->results[0], a, own);
  write_matrix(&job->results[1], pivots, own);
  number determinant = constant(1), logarithm = constant(0);
  for (int64_t i = 0; i < order && rows_of(&job->results[2]); i++)
    determinant *= negated_if(pivots.start[i] != (real)i, row(a, i)[i]);
  for (int64_t i = 0; i < order && rows_of(&job->results[3]); i++)
    logarithm += as_number(vector_log(as_vector(size_of(row(a, i)[i]))));
  write_matrix(&job->results[2], (matrix){&determinant, 0}, own);
  write_matrix(&job->results[3], (matrix){&logarithm, 0}, own);
}

/* The values of a band that has not converged, or whose matrix was not finite, are NaN. */
static void write_values(const view *to, const band *t, number power, truth has_converged,
                         const group *own) {
  for (int64_t i = 0; i < t->order; i++) {
    const number value = t->diagonal[i] * (1 / WORKING_SIZE) * power;
    t->diagonal[i] = pick(has_converged, value, constant(NAN));
  }
  write_matrix(to, (matrix){t->diagonal, 0}, own);
}

static void eigen(const matrix_job *job, arena *memory, const group *own) {
  const int64_t order = job->rows, wanted = rows_of(&job->results[1]);
  const matrix a = new_matrix(memory, order, order), lines = new_matrix(memory, 3, order);
  const matrix spare = new_matrix(memory, most_of(wanted + 1, 3), order);
  if (!own) return;
  read_matrix(a, job->from, own);
  for (int64_t i = 0; i < order; i++) {
    for (int64_t j = i + 1; j < order; j++) row(a, i)[j] = row(a, j)[i];
  }
  const number power = normalise(a, order, order);
  const reflections all = {a, row(lines, 2), order - 1, 1, order};
  const band t = {row(lines, 0), row(lines, 1), order, a, a, wanted, 0};
  reduce_to_three_diagonals(all, &t, spare);
  if (wanted) multiply_out(a, order, all, spare);
  if (job->how == FACTOR_MIRRORED_EIGEN) reverse_if(always(), &t, 0, order - 1);
  const truth has_converged = diagonalise_symmetric(&t);
  sort_band(&t, false);
  write_values(&job->results[0], &t, power, has_converged, own);
  write_matrix(&job->results[1], a, own);
}

static void svd(const matrix_job *job, arena *memory, const group *own) {
  const int64_t rows = job->rows, order = job->columns;
  const int64_t lefts = rows_of(&job->results[1]), rights = rows_of(&job->results[2]);
  const matrix a = new_matrix(memory, rows, order), lines = new_matrix(memory, 4, order);
  const matrix u = new_matrix(memory, most_of(lefts, order), rows);
  const matrix line = new_matrix(memory, 1, rows);
  const matrix spare = new_matrix(memory, rows + 1, most_of(lefts, rights));
  if (!own) return;
  read_matrix(a, job->from, own);
  const number power = normalise(a, rows, order);
  const reflections left = {u, row(lines, 2), order, 0, rows};
  const reflections right = {a, row(lines, 3), order - 1, 1, order};
  const band t = {row(lines, 0), row(lines, 1), order, u, a, lefts ? rows : 0, rights};
  reduce_to_two_diagonals(left, right, &t, line);
  if (lefts) multiply_out(u, lefts, left, spare);
  if (rights) multiply_out(a, order, right, spare);
  const truth has_converged = diagonalise_triangular(&t);
  sort_band(&t, true);
  write_values(&job->results[0], &t, power, has_converged, own);
  write_matrix(&job->results[1], u, own);
  write_matrix(&job->results[2], a, own);
}

/* The factors of a transposed matrix have their unit diagonal above, and undo their swaps last. */
static void solve(const matrix_job *job, arena *memory, const group *own) {
  const int64_t order = job->rows, all = columns_of(job->sides);
  const matrix a = new_matrix(memory, order, order), pivots = new_matrix(memory, 1, order);
  const matrix x = new_matrix(memory, order, least_of(all, SOLVED_COLUMNS));
  if (!own) return;
  const range columns = {own->column, least_of(own->column + SOLVED_COLUMNS, all)};
  const int64_t count = columns.end - columns.first, swaps = job->pivots ? order : 0;
  read_matrix(a, job->from, own);
  read_columns(x, job->sides, own, columns);
  if (swaps) read_matrix(pivots, job->pivots, own);
  for (int64_t i = 0; i < swaps && job->how & SOLVE_UNIT_LOWER; i++)
    swap_with_later(x, i, pivots.start[i], order, count);
  solve_in_triangles(a, order, job->how, x, count);
  for (int64_t i = swaps - 1; i >= 0 && job->how & SOLVE_UNIT_UPPER; i--)
    swap_with_later(x, i, pivots.start[i], order, count);
  write_columns(job->results, x, own, columns);
}

static matrix_function *function_of(const matrix_job *job) {
  static matrix_function *const factorisations[FACTOR_KINDS] = {[FACTOR_CHOLESKY] = cholesky,
                                                                [FACTOR_LU] = lu,
                                                                [FACTOR_EIGEN] = eigen,
                                                                [FACTOR_MIRRORED_EIGEN] = eigen,
                                                                [FACTOR_SVD] = svd};
  return job->sides ? solve : factorisations[job->how];
}

static size_t scratch_bytes(const matrix_job *job) {
  arena memory = {NULL, 0};
  function_of(job)(job, &memory, NULL);
  return memory.used;
}

static bool run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const matrix_job *job = untyped;
  const int64_t count = job->from->shape[job->from->rank - 3];
  for (int64_t task = first; task < end; task++) {
    const int64_t place = task / job->column_blocks, start = place % job->groups * TOGETHER;
    const group own = {place / job->groups, start, least_of(TOGETHER, count - start),
                       task % job->column_blocks * SOLVED_COLUMNS};
    function_of(job)(job, &(arena){scratch, 0}, &own);
  }
  return true;
}
