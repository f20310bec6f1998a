#include "gradients.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "model/derivative_call.h"
#include "settings.h"

enum { SCALE, IS_MEAN, DELTA, SMOOTHING, FACTORS };

/* A call of one of those programs, as it is put together. */
typedef struct {
  char *name;
  ferrule_array *arrays;
  int32_t input_count, count;
  char *used; /* a bool for each parameter */
} draft;

static ferrule_status start(draft *self, const char *kind, array_list inputs, int32_t others,
                            const progress *of) {
  const size_t room = (size_t)inputs.count + (size_t)others + (size_t)of->count + 3;
  *self = (draft){strdup(kind), malloc(room * sizeof *self->arrays), 0, inputs.count,
                  malloc((size_t)of->count)};
  if (!self->name || !self->arrays || !self->used) return fail_memory();
  if (inputs.count) memcpy(self->arrays, inputs.at, (size_t)inputs.count * sizeof *inputs.at);
  return FERRULE_OK;
}

static ferrule_status finish(draft *self, ferrule_status status) {
  free(self->name);
  free(self->arrays);
  free(self->used);
  return status;
}

static void add_array(draft *self, ferrule_array array) {
  array_set_contiguous(&array);
  self->arrays[self->count++] = array;
}

/* The array has no key in the call. */
static ferrule_status add_line(draft *self, const char *word, const char *key,
                               const ferrule_array *array) {
  if (!key || strchr(key, '\n')) return NATIVE_NOT_COVERED;
  char *longer = realloc(self->name, strlen(self->name) + strlen(word) + strlen(key) + 3);
  if (!longer) return fail_memory();
  strcat(strcat(strcat(strcat(self->name = longer, "\n"), word), " "), key);
  self->arrays[self->count] = *array;
  self->arrays[self->count++].key = NULL;
  return FERRULE_OK;
}

static ferrule_status run_draft(model *subject, const native_plan *first,
                                const native_request *request) {
  (void)subject;
  const draft *self = request->context;
  return native_forward(first, request->settings, self->arrays, self->input_count,
                        self->arrays + self->input_count, self->count - self->input_count);
}

static ferrule_status run(model_call *call, progress *of, draft *self, array_list inputs) {
  add_array(self, (ferrule_array){self->used, "ferrule.used", .dtype = FERRULE_BOOL, .rank = 1,
                                  .shape = {of->count}});
  for (parameter *each = of->parameters; each < of->parameters + of->count; each++) {
    if (!each->is_trained) continue;
    TRY(parameter_reserve(each, &each->fresh.data));
    add_array(self, each->fresh);
  }
  TRY(dispatch(call,
               &(native_request){self->name, &call->self->settings, inputs, {0}, run_draft, self}));
  bool has_any = false;
  for (int32_t index = 0; index < of->count; index++) {
    parameter *each = &of->parameters[index];
    has_any |= each->is_fresh = each->is_trained && self->used[index];
  }
  return has_any ? FERRULE_OK : NATIVE_NOT_COVERED;
}

static ferrule_status add_targets(draft *self, const native_state *settings, batch given,
                                  double *numbers) {
  const int32_t count = given.targets.count;
  const ferrule_array *factors = state_find(settings, "loss_weights");
  if (!count || (factors && factors->shape[0] != count)) return NATIVE_NOT_COVERED;
  for (int32_t index = 0; index < count; index++) {
    const ferrule_array *target = &given.targets.at[index];
    const char *loss = settings_loss(settings, index, count), *key = target->key ? target->key : "";
    if (!loss || !array_elements(target)) return NATIVE_NOT_COVERED;
    const bool has_classes = !strcmp(loss, "cross_entropy") && dtype_is_integer(target->dtype);
    TRY(add_line(self, has_classes ? "classes" : loss, key, target));
    if (given.masks) TRY(add_line(self, "mask", key, &given.masks[index]));
    numbers[FACTORS + index] = factors ? ((const double *)factors->data)[index] : 1;
    if (given.counts) numbers[FACTORS + index] /= given.counts[index];
  }
  numbers[SCALE] = 1 / setting_number(settings, "accumulate", 1);
  numbers[IS_MEAN] = !given.counts && !strcmp(setting_text(settings, "reduction", ""), "mean");
  numbers[DELTA] = setting_number(settings, "delta", 1);
  numbers[SMOOTHING] = setting_number(settings, "label_smoothing", 0);
  add_array(self, (ferrule_array){numbers, .dtype = FERRULE_REAL64, .rank = 1,
                                  .shape = {FACTORS + count}});
  return FERRULE_OK;
}

ferrule_status gradients_of_loss(model_call *call, progress *self, batch given, double *loss) {
  double *numbers = malloc(((size_t)given.targets.count + FACTORS) * sizeof *numbers);
  if (!numbers) return fail_memory();
  draft step;
  ferrule_status status = start(&step, "step", given.inputs, 2 * given.targets.count, self);
  if (status == FERRULE_OK) status = add_targets(&step, &self->settings, given, numbers);
  if (status == FERRULE_OK) {
    step.input_count = step.count;
    add_array(&step, (ferrule_array){loss, "ferrule.loss", .dtype = FERRULE_REAL64});
    status = run(call, self, &step, given.inputs);
  }
  free(numbers);
  return finish(&step, status);
}

static ferrule_status add_matched(draft *self, derivative_call *call,
                                  const native_description *found) {
  TRY(ferrule_internal_match_results(call, found->results, found->result_count));
  for (int32_t index = 0; index < matched_count(call); index++) {
    const ferrule_internal_match match = call->matches[index];
    if (index < call->seeds.count) {
      TRY(add_line(self, "of", found->results[match.result].key, matched_array(call, index)));
    } else {
      TRY(add_line(self, "by", found->input_keys[match.input], matched_array(call, index)));
    }
  }
  self->input_count = call->inputs.count + call->seeds.count;
  return FERRULE_OK;
}

ferrule_status gradients_of_sum(model_call *call, progress *self, array_list inputs,
                                array_list weights, array_list gradients) {
  const int32_t count = weights.count + gradients.count;
  derivative_call matched = {FERRULE_INTERNAL_GRADIENT,
                             inputs,
                             weights,
                             gradients,
                             {0},
                             &call->self->settings,
                             malloc(((size_t)count + 1) * sizeof *matched.matches)};
  native_description found = {0};
  draft backward;
  ferrule_status status = start(&backward, "backward", inputs, count, self);
  if (status == FERRULE_OK && !matched.matches) status = fail_memory();
  if (status == FERRULE_OK) status = derivative_match_inputs(&matched);
  if (status == FERRULE_OK) status = describe_forward(call, matched.settings, inputs, &found);
  if (status == FERRULE_OK) status = add_matched(&backward, &matched, &found);
  if (status == FERRULE_OK) status = run(call, self, &backward, inputs);
  free(found.results);
  free(matched.matches);
  return finish(&backward, status);
}
