#include "updates.h"

#include <math.h>
#include <string.h>

#include "base/array.h"
#include "changes.h"
#include "native/fpguard.h"
#include "settings.h"

enum { LANES = 16 };

/* The sum of the squares of the values, each first cut to `bound`. */
#define DEFINE_SQUARES(name, type)                                                        \
  static double name(const type *values, int64_t count, double bound) {                   \
    double sums[LANES] = {0}, total = 0;                                                  \
    for (int64_t first = 0; first < count; first += LANES) {                              \
      type block[LANES] = {0};                                                            \
      const type *own = values + first;                                                   \
      if (count - first < LANES) own = memcpy(block, own, (count - first) * sizeof *own); \
      for (int lane = 0; lane < LANES; lane++) {                                          \
        const double size = fabs(own[lane]), cut = size < bound ? size : bound;           \
        sums[lane] += cut * cut;                                                          \
      }                                                                                   \
    }                                                                                     \
    for (int lane = 0; lane < LANES; lane++) total += sums[lane];                         \
    return total;                                                                         \
  }
DEFINE_SQUARES(squares_of_real32, float)
DEFINE_SQUARES(squares_of_real64, double)

/* An exponent of all ones carries into the sign bit. */
#define DEFINE_IS_FINITE(name, word, exponent, unit)                            \
  static bool name(const word *values, int64_t count) {                         \
    word found = 0;                                                             \
    for (int64_t i = 0; i < count; i++) found |= (values[i] & exponent) + unit; \
    return !(found >> (8 * sizeof found - 1));                                  \
  }
DEFINE_IS_FINITE(are_finite_real32, uint32_t, 0x7f800000u, 0x800000u)
DEFINE_IS_FINITE(are_finite_real64, uint64_t, 0x7ff0000000000000u, 0x10000000000000u)

/* Adds its part of an earlier gradient, if it `has_part`, to its fresh one, which may be missing.
 */
static ferrule_status add_to_fresh(const char *name, progress *of, parameter *each, int kind,
                                   bool has_part) {
  const ferrule_array *own = &each->fresh;
  if (!each->is_fresh && !has_part) return FERRULE_OK;
  TRY(progress_reserve(of, FRESH));
  if (!each->is_fresh) memset(own->data, 0, parameter_bytes(each));
  if (has_part) parameter_add(of, kind, each);
  each->is_fresh = true;
  if (own->dtype == FERRULE_REAL32 ? are_finite_real32(own->data, own->shape[0])
                                   : are_finite_real64(own->data, own->shape[0])) {
    return FERRULE_OK;
  }
  return fail(FERRULE_ERROR_MODEL,
              "%s: the gradient of \"%s\" is not finite. " UNCHANGED
              " Check the batch, or lower the learning rate.",
              name, own->key);
}

static ferrule_status find_clipping(const char *name, const progress *self, double *numbers) {
  const double most = setting_number(&self->settings, "clip_norm", 0);
  const double bound = numbers[BOUND] = setting_number(&self->settings, "clip_value", INFINITY);
  double squares = 0;
  for (parameter *each = self->parameters; most && each < self->parameters + self->count; each++) {
    const ferrule_array *own = &each->fresh;
    if (!each->is_fresh) continue;
    squares += own->dtype == FERRULE_REAL32 ? squares_of_real32(own->data, own->shape[0], bound)
                                            : squares_of_real64(own->data, own->shape[0], bound);
  }
  numbers[SCALE] = most ? fmin(most / (sqrt(squares) + 1e-6), 1) : 1;
  if (isfinite(squares)) return FERRULE_OK;
  return fail(FERRULE_ERROR_MODEL,
              "%s: the norm of the gradient is not finite. " UNCHANGED " Rescale the data.", name);
}

static ferrule_status add_up(optimizer *next, bool is_due) {
  const char *name = next->subject->settings.name;
  progress *of = next->of;
  for (parameter *each = of->parameters; each < of->parameters + of->count; each++)
    TRY(add_to_fresh(name, of, each, PENDING, each->is_pending));
  if (!is_due) return progress_reserve(of, PENDING);
  next->numbers[RATE] = settings_learning_rate(&of->settings, of->updates);
  return find_clipping(name, of, next->numbers);
}

ferrule_status updates_prepare(optimizer *next, model_call *call, bool is_due) {
  const fp_state host = fp_enter();
  const ferrule_status status = add_up(next, is_due);
  fp_leave(host);
  TRY(status);
  next->of->learned_count = 0;
  if (is_due) TRY(optimizer_prepare(next, call));
  step_out(call);
  return changes_reserve(next->subject, next->of);
}

static void keep_fresh(const progress *of, int kind, const parameter *each) {
  memcpy(part_of(of, kind, each).data, each->fresh.data, parameter_bytes(each));
}

ferrule_status updates_make(optimizer *next, bool is_due) {
  progress *of = next->of;
  const ferrule_status status =
      changes_make(next->subject, of, is_due ? optimizer_run : NULL, next);
  if (status < 0) {
    return fail(FERRULE_ERROR_ENGINE, "%s: another thread changed it during an update. Step again.",
                next->subject->settings.name);
  }
  TRY(status);
  of->updates += is_due;
  for (parameter *each = of->parameters; each < of->parameters + of->count; each++) {
    each->updates += each->is_fresh && is_due;
    each->is_pending = each->is_fresh && !is_due;
    if (each->is_pending) keep_fresh(of, PENDING, each);
  }
  return FERRULE_OK;
}

ferrule_status updates_add_unshared(const char *name, progress *self, bool keeps) {
  parameter *const all = self->parameters, *const end = all + self->count;
  const fp_state host = fp_enter();
  ferrule_status status = keeps ? progress_reserve(self, UNSHARED) : FERRULE_OK;
  for (parameter *each = all; status == FERRULE_OK && each < end; each++)
    status = add_to_fresh(name, self, each, UNSHARED, each->is_unshared);
  fp_leave(host);
  for (parameter *each = all; status == FERRULE_OK && keeps && each < end; each++) {
    each->is_unshared = each->is_fresh;
    if (each->is_fresh) keep_fresh(self, UNSHARED, each);
  }
  return status;
}
