/* A step that passes here runs without leaving its own memory. */
#include "steps.h"

#include "kernels.h"

static bool in_scratch(const step_bounds *bounds, uint64_t offset, uint64_t count, uint64_t size) {
  return fits(offset, count, size, bounds->row_bytes);
}

static bool is_constant(const step_bounds *bounds, plan_operand operand, uint64_t count,
                        uint64_t size) {
  return in_form(bounds->forms, bounds->form_count, constant_of(operand), count, size);
}

static bool valid_operand(const step_bounds *bounds, const plan_step *step, plan_operand operand) {
  uint64_t count = operand.flags & OPERAND_REPEATED ? 1 : step->count;
  uint64_t size = real_size(step->dtype);
  return operand.flags & OPERAND_CONSTANT ? is_constant(bounds, operand, count, size)
                                          : in_scratch(bounds, operand.offset, count, size);
}

static bool has_panels(const step_bounds *bounds, const plan_step *step, plan_operand operand,
                       uint64_t depth) {
  uint64_t panels =
      ((uint64_t)step->count * real_size(step->dtype) + PANEL_BYTES - 1) / PANEL_BYTES;
  return is_constant(bounds, operand, panels * panel_rows(depth), PANEL_BYTES);
}

static bool valid_dense(const step_bounds *bounds, const plan_step *step) {
  uint64_t size = real_size(step->dtype);
  uint64_t span = (step->repeats - (uint64_t)1) * step->stride + step->depth;
  return step->op < DENSE_OPS && in_scratch(bounds, step->a.offset, span, size) &&
         has_panels(bounds, step, step->b, step->depth) &&
         is_constant(bounds, step->c, step->count, size) && is_constant(bounds, step->d, 1, size);
}

static bool valid_reduce(const step_bounds *bounds, const plan_step *step) {
  uint64_t entries = (uint64_t)step->count * step->depth;
  if (step->op >= REDUCE_OPS || step->b.form ||
      !is_constant(bounds, step->b, entries, sizeof(uint32_t))) {
    return false;
  }
  const uint32_t *offsets = (const uint32_t *)constant_at(bounds->forms, constant_of(step->b));
  for (uint64_t i = 0; i < entries; i++) {
    if (!in_scratch(bounds, offsets[i], 1, real_size(step->dtype))) return false;
  }
  return true;
}

bool step_is_valid(const step_bounds *bounds, const plan_step *step) {
  uint64_t size = real_size(step->dtype);
  if (!is_real(step->dtype) || !step->count || !step->depth || !step->repeats ||
      !in_scratch(bounds, step->target, (uint64_t)step->count * step->repeats, size)) {
    return false;
  }
  switch (step->kind) {
    case STEP_DENSE:
      return valid_dense(bounds, step);
    case STEP_ROUNDED:
      return step->dtype == FERRULE_REAL32 && step->depth % 2 == 0 && valid_dense(bounds, step) &&
             has_panels(bounds, step, step->pairs, step->depth / 2) &&
             in_scratch(bounds, pairs_offset(step), step->repeats * pairs_pitch(step), 1);
    case STEP_MAP:
      return step->op < MAP_OPS && valid_operand(bounds, step, step->a) &&
             valid_operand(bounds, step, step->b) && valid_operand(bounds, step, step->c);
    case STEP_REDUCE:
      return valid_reduce(bounds, step);
    case STEP_CAST:
      return in_scratch(bounds, step->a.offset, step->count, size == 4 ? 8 : 4);
    default:
      return false;
  }
}

int64_t step_cost(const plan_step *step) {
  return (int64_t)step->count * step->repeats * (real_size(step->dtype) / 4) *
         ((int64_t)step->depth + ELEMENT_COST);
}
