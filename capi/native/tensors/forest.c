#include "forest.h"

#include <string.h>

#include "format.h"

/* Each step of a walk waits for the last, so this many walks advance together, with no branch. */
enum { WALKS = 8 };

typedef struct {
  union {
    double threshold;
    uint32_t leaf;
  };
  uint32_t first_child, feature;
} tree_node;

/* Moves each of `at` to its leaf. False if the table leads astray. */
static inline bool descend(const forest_job *job, const double *const *rows, uint32_t *at) {
  const tree_node *nodes = (const tree_node *)address_of(job->nodes->at);
  const uint64_t count = job->nodes->shape[0], features = job->x->shape[1];
  for (uint64_t depth = 0; depth <= count; depth++) {
    uint32_t moved = 0;
#pragma GCC unroll 8
    for (int k = 0; k < WALKS; k++) {
      if (at[k] >= count || nodes[at[k]].feature >= features) return false;
      const tree_node *node = &nodes[at[k]];
      const uint32_t next = node->first_child + !(node->threshold >= rows[k][node->feature]);
      moved |= next ^ at[k];
      at[k] = next;
    }
    if (!moved) return true;
  }
  return false;
}

/* Each row's sum takes the trees in their order, whatever the other rows are. */
static bool sum_rows(const forest_job *job, int64_t first, int64_t count) {
  const view *to = job->to, *x = job->x, *leaves = job->leaves;
  const tree_node *nodes = (const tree_node *)address_of(job->nodes->at);
  const char *inputs = address_of(x->at) + first * x->strides[0], *values = address_of(leaves->at);
  char *sums = address_of(to->at) + first * to->strides[0];
  const int64_t width = to->shape[1];
  for (int64_t row = 0; row < count; row++)
    memset(sums + row * to->strides[0], 0, width * real_size(to->dtype));
  for (int64_t left = job->trees * count, tree = 0, row = 0; left > 0; left -= WALKS) {
    const double *rows[WALKS];
    char *own[WALKS];
    uint32_t at[WALKS];
    for (int k = 0; k < WALKS; k++) {
      rows[k] = (const double *)(inputs + row * x->strides[0]);
      own[k] = sums + row * to->strides[0];
      at[k] = k < left ? (uint32_t)tree : at[0];
      if (++row == count) row = 0, tree++;
    }
    if (!descend(job, rows, at)) return false;
    for (int k = 0; k < least_of(WALKS, left); k++) {
      if (nodes[at[k]].leaf >= leaves->shape[0]) return false;
      const char *leaf = values + nodes[at[k]].leaf * leaves->strides[0];
      if (to->dtype == FERRULE_REAL32) {
        for (int64_t i = 0; i < width; i++) ((float *)own[k])[i] += ((const float *)leaf)[i];
      } else {
        for (int64_t i = 0; i < width; i++) ((double *)own[k])[i] += ((const double *)leaf)[i];
      }
    }
  }
  return true;
}

bool forest_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)scratch;
  const forest_job *job = untyped;
  for (int64_t row = first * FOREST_ROWS; row < end * FOREST_ROWS; row += FOREST_ROWS) {
    if (!sum_rows(job, row, least_of(FOREST_ROWS, job->to->shape[0] - row))) return false;
  }
  return true;
}
