/* The steps of the rows back end, which ferrule/_native/rows/steps.py writes. */
#pragma once

#include <stdbool.h>

#include "format.h"

enum { STEP_DENSE, STEP_MAP, STEP_REDUCE, STEP_CAST, STEP_ROUNDED, STEP_KINDS };

enum { DENSE_PLAIN, DENSE_RELU, DENSE_LEAKY_RELU, DENSE_OPS };

enum { REDUCE_SUM, REDUCE_PRODUCT, REDUCE_MAX, REDUCE_MIN, REDUCE_OPS };

enum {
  OPERAND_CONSTANT = 1, /* in a form, not in scratch memory */
  OPERAND_REPEATED = 2, /* one element that stands for all */
  OPERAND_SPARSE = 4    /* the input of a dense step, which is often zero */
};

typedef struct {
  uint32_t flags, form, offset;
} plan_operand;

static inline plan_constant constant_of(plan_operand operand) {
  return (plan_constant){operand.form, operand.offset};
}

/* Writes `count` elements to scratch memory at `target`, `repeats` times over for a dense step.
 *
 * dense:  target[r][i] = op(bias[i] + sum of weight[i][k] * a[r * stride + k] for k < depth).
 *         `b` is panels of `depth` rows of weights, `c` the biases and `d` the leaky slope.
 *         If `a` is sparse, `d` is the sum of the weights: a zero term is none if that is finite.
 * rounded: a dense step of real32 and of even depth, which may round its factors to bfloat16.
 *         `pairs` is its panels in that kind. It has room for its inputs after its target.
 * map:    target[i] = op(a[i], b[i], c[i]).
 * reduce: target[i] = op over k < depth of the element at offset b[i][k]. At depth 1 it gathers.
 *         `b` is in the data section, since its values are checked only once.
 * cast:   target[i] = a[i], which is of the other real kind.
 */
typedef struct {
  uint32_t kind, op, dtype, target;
  uint32_t count, depth, repeats, stride;
  plan_operand a, b, c, d, pairs;
} plan_step;

/* A panel of whole pages has a spare row, or else those that are read together would meet in the
 * same sets of the cache. */
static inline uint64_t panel_rows(uint64_t depth) {
  return depth + (depth % (4096 / PANEL_BYTES) == 0);
}

/* The room of a rounded step has one pitch for each repeat. */
static inline uint64_t pairs_pitch(const plan_step *step) {
  return (step->depth * (uint64_t)2 + PLAN_ALIGNMENT - 1) / PLAN_ALIGNMENT * PLAN_ALIGNMENT;
}

static inline uint64_t pairs_offset(const plan_step *step) {
  const uint64_t end = step->target + (uint64_t)step->count * step->repeats * sizeof(float);
  return (end / PLAN_ALIGNMENT + 2) * PLAN_ALIGNMENT;
}

/* The memory that steps may touch: one row of scratch memory, and the table of forms. */
typedef struct {
  uint64_t row_bytes;
  const bytes *forms;
  uint64_t form_count;
} step_bounds;

/* Whether `count` aligned items of `size` bytes at `offset` end within `limit`. */
static inline bool fits(uint64_t offset, uint64_t count, uint64_t size, uint64_t limit) {
  return offset % size == 0 && offset <= limit && count <= (limit - offset) / size;
}

static inline bool in_form(const bytes *forms, uint64_t form_count, plan_constant constant,
                           uint64_t count, uint64_t size) {
  return constant.form < form_count &&
         fits(constant.offset, count, size, forms[constant.form].size);
}

bool step_is_valid(const step_bounds *bounds, const plan_step *step);

/* For one row, roughly, in real32 multiply-adds. */
int64_t step_cost(const plan_step *step);

enum { ELEMENT_COST = 8 }; /* of copying or mapping one element */
