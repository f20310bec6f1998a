#include "updates.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "native/fpguard.h"
#include "settings.h"

/* The numbers of an update. The settings follow them, as NaN if they were not given. */
enum { RATE, COUNT, SCALE, BOUND, FIRST_SETTING };
static const char *const settings[] = {"weight_decay", "beta1",     "beta2",    "eps",
                                       "momentum",     "dampening", "nesterov", "alpha"};
enum { NUMBERS = FIRST_SETTING + sizeof settings / sizeof *settings };

enum { LANES = 16 };

/* Adds `others`, unless that is NULL. Gives the sum of the squares of the results, each first cut
 * to `bound`, or NaN if one is not finite. */
#define DEFINE_ADD(name, type)                                                            \
  static double name(type *values, const type *others, int64_t count, double bound) {     \
    for (int64_t i = 0; others && i < count; i++) values[i] += others[i];                 \
    double sums[LANES] = {0}, total = 0;                                                  \
    for (int64_t first = 0; first < count; first += LANES) {                              \
      type block[LANES] = {0};                                                            \
      const type *own = values + first;                                                   \
      if (count - first < LANES) own = memcpy(block, own, (count - first) * sizeof *own); \
      for (int lane = 0; lane < LANES; lane++) {                                          \
        const double size = fabs(own[lane]), cut = size < bound ? size : bound;           \
        sums[lane] += cut * cut + (size - size);                                          \
      }                                                                                   \
    }                                                                                     \
    for (int lane = 0; lane < LANES; lane++) total += sums[lane];                         \
    return total;                                                                         \
  }
DEFINE_ADD(add_real32, float)
DEFINE_ADD(add_real64, double)

/* Makes each `fresh` the whole gradient, and finds how to clip them. */
static ferrule_status add_up(const char *name, progress *self, double *numbers) {
  double squares = 0;
  numbers[BOUND] = setting_number(&self->settings, "clip_value", INFINITY);
  for (parameter *each = self->parameters; each < self->parameters + self->count; each++) {
    if (!each->is_fresh && !each->is_pending) continue;
    TRY(parameter_reserve(each, &each->fresh.data));
    const ferrule_array *own = &each->fresh;
    if (!each->is_fresh) memset(own->data, 0, (size_t)own->shape[0] * dtype_size(own->dtype));
    const void *pending = each->is_pending ? each->pending : NULL;
    squares += own->dtype == FERRULE_REAL32
                   ? add_real32(own->data, pending, own->shape[0], numbers[BOUND])
                   : add_real64(own->data, pending, own->shape[0], numbers[BOUND]);
    each->is_fresh = true;
    if (isnan(squares)) {
      return fail(FERRULE_ERROR_MODEL,
                  "%s: the gradient of \"%s\" is not finite. " UNCHANGED
                  " Check the batch, or lower the learning rate.",
                  name, own->key);
    }
  }
  const double most = setting_number(&self->settings, "clip_norm", 0);
  numbers[SCALE] = most ? fmin(most / (sqrt(squares) + 1e-6), 1) : 1;
  if (!most || isfinite(squares)) return FERRULE_OK;
  return fail(FERRULE_ERROR_MODEL,
              "%s: the norm of the gradient is not finite. " UNCHANGED " Rescale the data.", name);
}

typedef struct {
  progress *of;
  double numbers[NUMBERS];
  int moment_count;
  ferrule_array *weights; /* the new ones, in the memory of the gradients */
  int32_t weight_count;
  bool is_trial; /* for all trained parameters, and changes none */
} update;

/* Once the program has taken one parameter, it takes them all. */
static ferrule_status run_update(model *subject, const native_plan *first,
                                 const native_request *request) {
  update *self = request->context;
  parameter *const all = self->of->parameters, *const end = all + self->of->count;
  self->weight_count = 0;
  for (parameter *each = all; each < end; each++) {
    if (!(self->is_trial ? each->is_trained : each->is_fresh)) continue;
    ferrule_array found, *weight = self->is_trial ? &found : &self->weights[self->weight_count++];
    if (!store_find_weight(&subject->store, each->fresh.key, weight) ||
        weight->dtype != each->fresh.dtype || array_elements(weight) != each->fresh.shape[0]) {
      return NATIVE_NOT_COVERED;
    }
    for (int moment = 0; moment < self->moment_count; moment++)
      TRY(parameter_reserve(each, &each->moments[moment]));
  }
  if (self->is_trial) return FERRULE_OK;
  ferrule_array *weight = self->weights;
  for (parameter *each = all; each < end; each++) {
    if (!each->is_fresh) continue;
    /* The numbers, the weight, the gradient and the moments. The last two become the results. */
    ferrule_array arrays[3 + MOST_MOMENTS];
    arrays[0] = (ferrule_array){self->numbers, .dtype = FERRULE_REAL64, .rank = 1,
                                .shape = {NUMBERS}, .strides = {sizeof(double)}};
    for (int place = 1; place < 3 + self->moment_count; place++) {
      arrays[place] = each->fresh;
      arrays[place].key = NULL;
      if (place != 2) arrays[place].data = place == 1 ? weight->data : each->moments[place - 3];
    }
    self->numbers[COUNT] = (double)each->updates + 1;
    TRY(native_forward(first, request->settings, arrays, 3 + self->moment_count, arrays + 2,
                       1 + self->moment_count));
    each->updates++;
    weight->key = each->fresh.key;
    weight++->data = each->fresh.data;
  }
  return FERRULE_OK;
}

static ferrule_status apply(model_call *call, update *self) {
  const native_state *given = &self->of->settings;
  const char *moments[MOST_MOMENTS];
  char name[128] = "update\n";
  strcat(strcat(name, dtype_name(self->of->parameters->fresh.dtype)), "\n");
  strncat(name, setting_text(given, "optimizer", ""), 16);
  self->moment_count = progress_moments(given, moments);
  for (int each = 0; each < self->moment_count; each++) strcat(strcat(name, "\n"), moments[each]);
  for (int place = FIRST_SETTING; place < NUMBERS; place++)
    self->numbers[place] = setting_number(given, settings[place - FIRST_SETTING], NAN);
  native_settings plain = call->self->settings;
  plain.reversed = false;
  TRY(dispatch(call, &(native_request){name, &plain, {0}, {0}, run_update, self}));
  if (self->is_trial) return FERRULE_OK;
  step_out(call);
  return model_take_learned(call->self, self->weights, self->weight_count);
}

ferrule_status updates_take(model_call *call, progress *self, bool is_due) {
  update next = {.of = self};
  const fp_state host = fp_enter();
  ferrule_status status = add_up(call->self->settings.name, self, next.numbers);
  next.numbers[RATE] = settings_learning_rate(&self->settings, self->updates);
  fp_leave(host);
  if (status == FERRULE_OK && is_due) {
    next.weights = malloc((size_t)self->count * sizeof *next.weights);
    status = next.weights ? apply(call, &next) : fail_memory();
    self->updates += status == FERRULE_OK;
    free(next.weights);
  }
  for (parameter *each = self->parameters; each < self->parameters + self->count; each++) {
    if (status == FERRULE_OK) each->is_pending = each->is_fresh && !is_due;
    if (status == FERRULE_OK && each->is_pending) {
      void *total = each->fresh.data;
      each->fresh.data = each->pending;
      each->pending = total;
    }
    each->is_fresh = false;
  }
  return status;
}

/* A rank's unshared gradients add up as pending ones do. */
static void swap_with_unshared(progress *self) {
  for (parameter *each = self->parameters; each < self->parameters + self->count; each++) {
    const parameter held = *each;
    each->pending = held.unshared, each->is_pending = held.is_unshared;
    each->unshared = held.pending, each->is_unshared = held.is_pending;
  }
}

ferrule_status updates_keep_unshared(model_call *call, progress *self) {
  swap_with_unshared(self);
  const ferrule_status status = updates_take(call, self, false);
  swap_with_unshared(self);
  return status;
}

ferrule_status updates_prepare(model_call *call, progress *self, bool is_due) {
  update trial = {.of = self, .is_trial = true};
  swap_with_unshared(self);
  const fp_state host = fp_enter();
  const ferrule_status status = add_up(call->self->settings.name, self, trial.numbers);
  fp_leave(host);
  swap_with_unshared(self);
  return status == FERRULE_OK && is_due ? apply(call, &trial) : status;
}
