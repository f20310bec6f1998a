#include "gradients.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "model/derivative_call.h"
#include "pieces.h"
#include "settings.h"

enum { SCALE, IS_MEAN, IS_PART, DELTA, SMOOTHING, FACTORS };

/* A call of one of those programs, as it is put together. */
typedef struct {
  pieces run;
  char *name;
  int32_t count; /* of the arrays so far */

  /* For a step. */
  batch given;
  bool reversed;
  double *numbers; /* and then room for a count for each target */
} draft;

static ferrule_status start(draft *self, const char *kind, array_list inputs, int32_t others,
                            progress *of) {
  const size_t room = (size_t)inputs.count + (size_t)others + (size_t)of->description.count + 4;
  *self = (draft){.run = {of, &of->stream, malloc(room * sizeof(ferrule_array))},
                  .name = strdup(kind),
                  .count = inputs.count};
  if (!self->name || !self->run.arrays) return fail_memory();
  if (inputs.count) memcpy(self->run.arrays, inputs.at, (size_t)inputs.count * sizeof *inputs.at);
  return FERRULE_OK;
}

static ferrule_status finish(draft *self, ferrule_status status) {
  free(self->name);
  free(self->run.arrays);
  free(self->numbers);
  return status;
}

/* The array has no key in the call. */
static ferrule_status add_line(draft *self, const char *word, const char *key,
                               const ferrule_array *array) {
  if (!key || strchr(key, '\n')) return NATIVE_NOT_COVERED;
  char *longer = realloc(self->name, strlen(self->name) + strlen(word) + strlen(key) + 3);
  if (!longer) return fail_memory();
  strcat(strcat(strcat(strcat(self->name = longer, "\n"), word), " "), key);
  self->run.arrays[self->count] = *array;
  self->run.arrays[self->count++].key = NULL;
  return FERRULE_OK;
}

/* Leaves a place for the noise. */
static void end_inputs(draft *self) { self->run.input_count = ++self->count; }

static ferrule_status run_draft(model *subject, const native_plan *first,
                                const native_request *request) {
  (void)subject;
  return pieces_run(request->context, first, request->settings);
}

static ferrule_status run(model_call *call, draft *self, array_list inputs) {
  progress *of = self->run.of;
  TRY(dispatch(call,
               &(native_request){self->name, &call->self->settings, inputs, {0}, run_draft, self}));
  bool has_any = false;
  for (int32_t index = 0; index < of->count; index++) {
    parameter *each = &of->parameters[index];
    has_any |= each->is_fresh = each->is_trained && of->used[index];
  }
  return has_any ? FERRULE_OK : NATIVE_NOT_COVERED;
}

/* ---- A step ---- */

static ferrule_status fill_numbers(pieces *run, bool is_divided) {
  const draft *self = (draft *)run;
  const native_state *settings = &run->of->settings;
  const int32_t count = self->given.targets.count;
  const bool is_mean = !strcmp(setting_text(settings, "reduction", ""), "mean");
  double *const numbers = self->numbers, *const own_counts = numbers + FACTORS + count;
  const double *counts = self->given.counts;
  if (is_mean && is_divided && !counts) {
    TRY(batch_count(self->given, run->of, self->reversed, own_counts));
    counts = own_counts;
  }
  const ferrule_array *factors = state_find(settings, "loss_weights");
  for (int32_t index = 0; index < count; index++) {
    const bool has_factor = factors && index < factors->shape[0];
    numbers[FACTORS + index] = has_factor ? ((const double *)factors->data)[index] : 1;
    if (counts) numbers[FACTORS + index] /= counts[index];
  }
  numbers[SCALE] = 1 / setting_number(settings, "accumulate", 1);
  numbers[IS_MEAN] = is_mean;
  numbers[IS_PART] = counts != NULL;
  numbers[DELTA] = setting_number(settings, "delta", 1);
  numbers[SMOOTHING] = setting_number(settings, "label_smoothing", 0);
  return FERRULE_OK;
}

typedef struct {
  char text[128 + FERRULE_MAX_RANK * 22];
} file_word;

static const char *word_of_file(const draft *self, const ferrule_array *given, file_word *word) {
  ferrule_array target;
  array_reorder(&target, given, self->reversed);
  const char *kind = dtype_is_integer(target.dtype) ? "int64"
                     : target.dtype == FERRULE_BOOL ? "bool"
                                                    : "real";
  char *end = word->text + sprintf(word->text, "file,%.100s,%s", self->run.of->loss_name, kind);
  for (int32_t axis = 0; axis < target.rank; axis++)
    end += axis ? sprintf(end, ",%lld", (long long)target.shape[axis]) : sprintf(end, ",rows");
  return word->text;
}

static ferrule_status add_target(draft *self, int32_t index) {
  const progress *of = self->run.of;
  const ferrule_array *target = &self->given.targets.at[index];
  const char *key = target->key ? target->key : "";
  file_word word;
  const char *loss = of->loss_name ? word_of_file(self, target, &word)
                                   : settings_loss(&of->settings, index, self->given.targets.count);
  if (!loss || !array_elements(target)) return NATIVE_NOT_COVERED;
  const bool has_classes = !strcmp(loss, "cross_entropy") && dtype_is_integer(target->dtype);
  TRY(add_line(self, has_classes ? "classes" : loss, key, target));
  return self->given.masks ? add_line(self, "mask", key, &self->given.masks[index]) : FERRULE_OK;
}

static ferrule_status add_targets(draft *self) {
  const progress *of = self->run.of;
  const int32_t count = self->given.targets.count;
  const int32_t terms = of->loss_name && !name_under(of->loss_name, "pairs") ? 1 : count;
  const ferrule_array *factors = state_find(&of->settings, "loss_weights");
  if (!count || (factors && factors->shape[0] != terms)) return NATIVE_NOT_COVERED;
  for (int32_t index = 0; index < count; index++) TRY(add_target(self, index));
  if (!(self->numbers = malloc((FACTORS + 2 * (size_t)count) * sizeof *self->numbers)))
    return fail_memory();
  self->run.arrays[self->count++] =
      (ferrule_array){self->numbers, .dtype = FERRULE_REAL64, .rank = 1, .shape = {FACTORS + count},
                      .strides = {sizeof(double)}};
  end_inputs(self);
  return FERRULE_OK;
}

ferrule_status gradients_of_loss(model_call *call, progress *self, batch given, double *loss) {
  draft step;
  ferrule_status status = start(&step, "step", given.inputs, 2 * given.targets.count, self);
  step.given = given;
  step.reversed = call->self->settings.reversed;
  step.run.loss = loss;
  step.run.prepare = fill_numbers;
  if (given.stream) step.run.stream = given.stream;
  if (status == FERRULE_OK) status = add_targets(&step);
  if (status == FERRULE_OK) status = run(call, &step, given.inputs);
  return finish(&step, status);
}

/* ---- A weighed sum of the results ---- */

static ferrule_status add_matched(draft *self, derivative_call *call,
                                  const native_description *found, input_gradient *by) {
  TRY(ferrule_internal_match_results(call, found->results, found->result_count));
  for (int32_t index = 0; index < call->seeds.count; index++) {
    const char *key = found->results[call->matches[index].result].key;
    TRY(add_line(self, "of", key, matched_array(call, index)));
  }
  end_inputs(self);
  for (int32_t index = call->seeds.count; index < matched_count(call); index++) {
    input_gradient *own = &by[self->run.gradient_count++];
    own->input = call->matches[index].input;
    sprintf(own->key, "gradient %d", self->run.gradient_count);
    TRY(add_line(self, "by", found->input_keys[own->input], matched_array(call, index)));
    self->run.arrays[self->count - 1].key = own->key;
  }
  self->run.by = by;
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
  input_gradient *by = malloc(((size_t)count + 1) * sizeof *by);
  native_description found = {0};
  draft backward;
  ferrule_status status = start(&backward, "backward", inputs, count, self);
  if (status == FERRULE_OK && !(matched.matches && by)) status = fail_memory();
  if (status == FERRULE_OK) status = derivative_match_inputs(&matched);
  if (status == FERRULE_OK) status = describe_forward(call, matched.settings, inputs, &found);
  if (status == FERRULE_OK) status = add_matched(&backward, &matched, &found, by);
  if (status == FERRULE_OK) status = run(call, &backward, inputs);
  free(found.results);
  free(matched.matches);
  free(by);
  return finish(&backward, status);
}
