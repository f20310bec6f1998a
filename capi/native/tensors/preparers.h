/* What the preparers of all kinds of step share. */
#pragma once

#include <string.h>

#include "base/array.h"
#include "draft.h"
#include "format.h"

enum { ELEMENT_COST = 4, INDEXED_COST = 32 };

#define NEW_JOB(type, name)                          \
  type *name = take(draft->memory, 1, sizeof(type)); \
  if (!name) return false;                           \
  draft->step->job = name

static inline int64_t elements_of(const view *of, int32_t rank) {
  int64_t count = 1;
  for (int32_t i = 0; i < rank; i++) count *= of->shape[i];
  return count;
}

static inline bool same_extents(const view *a, const view *b, int32_t count) {
  return a->rank >= count && b->rank >= count &&
         !memcmp(a->shape, b->shape, count * sizeof *a->shape);
}

static inline bool same_shape(const view *a, const view *b) {
  return a->rank == b->rank && same_extents(a, b, a->rank);
}

static inline bool has_adjacent_last_axis(const view *of) {
  return of->rank > 0 && (of->shape[of->rank - 1] < 2 ||
                          of->strides[of->rank - 1] == (int64_t)dtype_size(of->dtype));
}

static inline bool takes(const step_draft *draft, int64_t operands, int64_t parameters) {
  return draft->operand_count == operands && draft->parameter_count == parameters;
}

static inline bool all_of_dtype(const step_draft *draft) {
  for (int64_t i = 0; i < draft->operand_count; i++) {
    if (draft->operands[i].dtype != draft->dtype) return false;
  }
  return true;
}

static inline const tensor_kernels *kernels_of(const step_draft *draft) {
  return draft->stage->kernels->tensors[draft->dtype != FERRULE_REAL32];
}

static inline const map_kernels *maps_of(const step_draft *draft) {
  return draft->stage->kernels->maps[draft->dtype != FERRULE_REAL32];
}

static inline plane_kernel *mover(const step_draft *draft, int32_t to, int32_t from) {
  return plane_kernel_for(draft->stage->kernels->tensors, to, from, false);
}

/* `count` elements, each of which costs `each`. */
static inline bool finish(step_draft *draft, job_kernel *kernel, int64_t tasks, int64_t count,
                          double each) {
  double cost = (double)count * each * (draft->dtype == FERRULE_REAL32 ? 1 : 2);
  draft->step->kernel = kernel;
  draft->step->tasks = tasks;
  draft->step->cost = cost < 0x1p62 ? (int64_t)cost : INT64_MAX;
  return true;
}

bool prepare_map(step_draft *draft);
bool prepare_reduce(step_draft *draft);
bool prepare_contract(step_draft *draft);
bool prepare_attention(step_draft *draft);
bool prepare_conv(step_draft *draft);
