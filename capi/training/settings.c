#include "settings.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/options.h"
#include "for_python.h"

typedef struct {
  const char *description;
  int32_t dtype;
  double least, most;
} range;

static const range size = {"a number of at least 0", FERRULE_REAL64, 0, INFINITY},
                   positive = {"a number above 0", FERRULE_REAL64, 0x1p-1074, INFINITY},
                   decay = {"a number of at least 0 and below 1", FERRULE_REAL64, 0, 1 - 0x1p-53},
                   fraction = {"a number from 0 to 1", FERRULE_REAL64, 0, 1},
                   flag = {"true or false", FERRULE_BOOL, -INFINITY, INFINITY},
                   whole = {"a whole number of at least 0", FERRULE_INT64, 0, 0x1p53},
                   count = {"a whole number of at least 1", FERRULE_INT64, 1, 0x1p53};

enum { OF_THE_RUN = 1, ADJUSTABLE = 2, LIST = 4, NEEDED = 8 };

/* Lists of names are joined by ", ". */
typedef struct {
  const char *key;
  const range *numbers; /* or NULL for a text */
  int flags;
  const char *owner;
  const char *names; /* of the owner that it belongs to, or else its own, with the default first */
} rule;

static const rule rules[] = {
    {"optimizer", .names = "adam, adamw, sgd, rmsprop, lamb"},
    {"schedule", .names = "constant, step, multistep, exponential, linear, cosine"},
    {"reduction", NULL, OF_THE_RUN, NULL, "mean, sum"},
    {"batching", NULL, OF_THE_RUN, NULL, "auto, local, joined"},
    {"loss", .flags = OF_THE_RUN},
    {"parameters", .flags = OF_THE_RUN},
    {"learning_rate", &size, .flags = ADJUSTABLE},
    {"beta1", &decay, 0, "optimizer", "adam, adamw, lamb"},
    {"beta2", &decay, 0, "optimizer", "adam, adamw, lamb"},
    {"alpha", &decay, 0, "optimizer", "rmsprop"},
    {"eps", &size, 0, "optimizer", "adam, adamw, rmsprop, lamb"},
    {"momentum", &size, 0, "optimizer", "sgd, rmsprop"},
    {"dampening", &fraction, 0, "optimizer", "sgd"},
    {"nesterov", &flag, 0, "optimizer", "sgd"},
    {"centered", &flag, 0, "optimizer", "rmsprop"},
    {"weight_decay", &size, ADJUSTABLE, "optimizer", "adam, adamw, sgd, rmsprop, lamb"},
    {"amsgrad", &flag, 0, "optimizer", "adam, adamw"},
    {"clip_norm", &positive, .flags = ADJUSTABLE},
    {"clip_value", &positive, .flags = ADJUSTABLE},
    {"warmup_steps", &whole, .flags = ADJUSTABLE},
    {"step_size", &count, ADJUSTABLE | NEEDED, "schedule", "step"},
    {"milestones", &whole, LIST | NEEDED, "schedule", "multistep"},
    {"gamma", &positive, ADJUSTABLE, "schedule", "step, multistep, exponential"},
    {"total_steps", &count, ADJUSTABLE | NEEDED, "schedule", "linear, cosine"},
    {"final_learning_rate", &size, ADJUSTABLE, "schedule", "linear, cosine"},
    {"accumulate", &count, .flags = 0},
    {"seed", &whole, .flags = 0},
    {"loss_weights", &size, .flags = OF_THE_RUN | LIST},
    {"delta", &positive, OF_THE_RUN, "loss", "huber"},
    {"label_smoothing", &fraction, OF_THE_RUN, "loss", "cross_entropy"},
};
static const rule *const rules_end = rules + sizeof rules / sizeof *rules;

static const rule *rule_for(const char *key) {
  const rule *found = rules;
  while (found < rules_end && strcmp(found->key, key) != 0) found++;
  return found < rules_end ? found : NULL;
}

/* ---- Names ---- */

static bool is_filler(char letter) {
  return strchr("-_", letter) || isspace((unsigned char)letter);
}

/* The one of `names` that `text` is up to a comma, such as "cross_entropy" for "Cross-Entropy". It
 * is empty if there is none. */
static option_word spelled_like(const char *text, const char *names) {
  option_word found = {""};
  for (const char *name = names; *name; name += strcspn(name, ","), name += strspn(name, ", ")) {
    for (const char *own = name, *given = text;; own++, given++) {
      while (*own == '_') own++;
      while (*given && is_filler(*given)) given++;
      if (strchr(",", *own) && strchr(",", *given)) memcpy(found.text, name, strcspn(name, ","));
      if (strchr(",", *own) || *own != tolower((unsigned char)*given)) break;
    }
  }
  return found;
}

static const char *after_comma(const char *text) {
  return strchr(text, ',') ? strchr(text, ',') + 1 : NULL;
}

/* Whether any of the names in `text` is among `names`. */
static bool names_any(const char *text, const char *names) {
  while (text && !*spelled_like(text, names).text) text = after_comma(text);
  return text;
}

typedef struct {
  char text[512];
} key_list;

static key_list quoted(const char *names) {
  key_list list = {""};
  for (const char *name = names; name; name = after_comma(name)) {
    name += strspn(name, " ");
    sprintf(strchr(list.text, 0), "%s\"%.*s\"", *list.text ? ", " : "", (int)strcspn(name, ","),
            name);
  }
  return list;
}

/* Those with these flags and, unless `owner` is NULL, that belong to its `choice`. */
static key_list keys_of(int flags, const char *owner, const char *choice) {
  key_list list = {""};
  for (const rule *each = rules; each < rules_end; each++) {
    if ((each->flags & flags) != flags) continue;
    if (owner && !(each->owner && !strcmp(each->owner, owner) && names_any(choice, each->names)))
      continue;
    strcat(strcat(list.text, *list.text ? ", " : ""), each->key);
  }
  return *list.text ? quoted(list.text) : (key_list){"none"};
}

/* By the letters that the two have at their starts and ends. */
static bool is_close(const char *a, const char *b) {
  const size_t one = strlen(a), other = strlen(b), shorter = one < other ? one : other;
  size_t start = 0, end = 0;
  while (start < shorter && a[start] == b[start]) start++;
  while (start + end < shorter && a[one - 1 - end] == b[other - 1 - end]) end++;
  return 10 * (start + end) >= 3 * (one + other);
}

static ferrule_status refuse_key(const char *key) {
  for (const rule *each = rules; each < rules_end; each++) {
    if (is_close(key, each->key)) {
      return fail(FERRULE_ERROR_KEY, "a trainer has no setting \"%s\". Is it \"%s\"?", key,
                  each->key);
    }
  }
  return fail(FERRULE_ERROR_KEY, "a trainer has no setting \"%s\". Its settings are: %s.", key,
              keys_of(0, NULL, NULL).text);
}

/* ---- Reading ---- */

static double element_of(const ferrule_array *array, int64_t index) {
  if (array->dtype == FERRULE_BOOL) return ((const bool *)array->data)[index];
  if (array->dtype == FERRULE_INT64) return (double)((const int64_t *)array->data)[index];
  return ((const double *)array->data)[index];
}

static bool holds_numbers(const ferrule_array *array) {
  return array && (array->dtype == FERRULE_BOOL || array->dtype == FERRULE_INT64 ||
                   array->dtype == FERRULE_REAL64);
}

double setting_number(const native_state *self, const char *key, double otherwise) {
  const ferrule_array *found = state_find(self, key);
  return holds_numbers(found) && !found->rank ? element_of(found, 0) : otherwise;
}

const char *setting_text(const native_state *self, const char *key, const char *otherwise) {
  const ferrule_array *found = state_find(self, key);
  const bool is_text = found && found->dtype == FERRULE_UINT8 && found->rank == 1 &&
                       memchr(found->data, 0, (size_t)found->shape[0]);
  return is_text ? found->data : otherwise;
}

bool setting_is_saved(const char *key) {
  return rule_for(key) && !(rule_for(key)->flags & OF_THE_RUN);
}

const char *settings_loss(const native_state *self, int32_t target, int32_t target_count) {
  static const char *const names[] = {"mse", "l1", "huber", "cross_entropy"};
  const char *found = NULL;
  int32_t listed = 0;
  for (const char *each = setting_text(self, "loss", "mse"); each; each = after_comma(each)) {
    size_t known = 0;
    while (known < 4 && !*spelled_like(each, names[known]).text) known++;
    if (known == 4) return NULL;
    if (listed++ == target || !found) found = names[known];
  }
  return listed == 1 || listed == target_count || !target_count ? found : NULL;
}

double settings_learning_rate(const native_state *self, int64_t updates) {
  const double rate = setting_number(self, "learning_rate", 1e-3);
  const double warmup = setting_number(self, "warmup_steps", 0), done = (double)updates - warmup;
  if (done < 0) return rate * (double)(updates + 1) / warmup;
  const char *schedule = setting_text(self, "schedule", "");
  if (names_any(schedule, "linear, cosine")) {
    const double progress = fmin(done / setting_number(self, "total_steps", 1), 1);
    const double left = *schedule == 'l' ? 1 - progress : (1 + cos(M_PI * progress)) / 2;
    const double last = setting_number(self, "final_learning_rate", 0);
    return last + (rate - last) * left;
  }
  double decays = strcmp(schedule, "exponential") ? 0 : done;
  if (!strcmp(schedule, "step")) decays = floor(done / setting_number(self, "step_size", 1));
  const ferrule_array *milestones = state_find(self, "milestones");
  for (int64_t index = 0; holds_numbers(milestones) && index < array_elements(milestones); index++)
    decays += done >= element_of(milestones, index);
  return rate * pow(setting_number(self, "gamma", 0.1), decays);
}

settings_text settings_describe(const native_state *self) {
  settings_text found = {""};
  for (const rule *each = rules; each < rules_end; each++) {
    const ferrule_array *given = state_find(self, each->key);
    const int64_t count = !given ? 0 : holds_numbers(given) ? array_elements(given) : 1;
    for (int64_t index = 0; index < count; index++) {
      char number[32];
      if (holds_numbers(given)) sprintf(number, "%.15g", element_of(given, index));
      const size_t used = strlen(found.text);
      snprintf(found.text + used, sizeof found.text - used, "%s%s=%s", used ? ", " : "", each->key,
               holds_numbers(given) ? number : setting_text(self, each->key, ""));
    }
  }
  return found;
}

/* ---- Writing ---- */

static ferrule_status set_text(native_state *self, const char *key, const char *text, size_t size) {
  char *copy = strndup(text, size);
  if (!copy) return fail_memory();
  const ferrule_status status =
      state_set(self, &(ferrule_array){copy, key, .dtype = FERRULE_UINT8, .rank = 1,
                                       .shape = {(int64_t)size + 1}, .strides = {1}});
  free(copy);
  return status;
}

static ferrule_status take_text(native_state *self, const rule *of, const char *text) {
  if (!text) return fail(FERRULE_ERROR_ARGUMENT, "%s is empty or a number. Pass a name.", of->key);
  if (of->names) {
    const option_word choice = spelled_like(text, of->names);
    if (*choice.text && !after_comma(text))
      return set_text(self, of->key, choice.text, strlen(choice.text));
    return fail(FERRULE_ERROR_ARGUMENT, "there is no %s \"%s\". Use one of: %s.", of->key, text,
                quoted(of->names).text);
  }
  while (isspace((unsigned char)*text)) text++;
  size_t length = strlen(text);
  while (length && isspace((unsigned char)text[length - 1])) length--;
  return set_text(self, of->key, text, length);
}

static ferrule_status take_number(native_state *self, const rule *of, const char *text, double x) {
  const range *allowed = of->numbers;
  if (text) {
    return fail(FERRULE_ERROR_ARGUMENT, "%s is '%s', but it must be %s.", of->key, text,
                allowed->description);
  }
  if (!isfinite(x) || x < allowed->least || x > allowed->most ||
      (allowed->dtype == FERRULE_INT64 && x != floor(x))) {
    return fail(FERRULE_ERROR_ARGUMENT, "%s is %.15g, but it must be %s.", of->key, x,
                allowed->description);
  }
  const ferrule_array *earlier = of->flags & LIST ? state_find(self, of->key) : NULL;
  const int64_t place = earlier ? earlier->shape[0] : 0;
  void *values = malloc((size_t)(place + 1) * sizeof x);
  if (!values) return fail_memory();
  if (earlier) memcpy(values, earlier->data, (size_t)place * sizeof x);
  if (allowed->dtype == FERRULE_BOOL) *(bool *)values = x != 0;
  if (allowed->dtype == FERRULE_INT64) ((int64_t *)values)[place] = (int64_t)x;
  if (allowed->dtype == FERRULE_REAL64) ((double *)values)[place] = x;
  const ferrule_status status = state_set(
      self, &(ferrule_array){values, of->key, .dtype = allowed->dtype, .rank = !!(of->flags & LIST),
                             .shape = {place + 1}, .strides = {sizeof x}});
  free(values);
  return status;
}

static bool applies(const native_state *self, const rule *of) {
  if (!of->owner) return true;
  const bool is_file = !strcmp(of->owner, "loss") && !settings_loss(self, 0, 0);
  return !is_file && names_any(setting_text(self, of->owner, ""), of->names);
}

static ferrule_status refuse_misplaced(const native_state *self, const rule *of) {
  if (!strcmp(of->owner, "loss")) {
    return fail(FERRULE_ERROR_ARGUMENT, "%s applies only to the loss \"%s\". Leave it out.",
                of->key, of->names);
  }
  const char *choice = setting_text(self, of->owner, "");
  return fail(FERRULE_ERROR_ARGUMENT,
              "%s does not apply to the %s \"%s\", whose settings are: %s. Leave it out.", of->key,
              of->owner, choice, keys_of(0, of->owner, choice).text);
}

static ferrule_status check_together(const native_state *self) {
  const char *schedule = setting_text(self, "schedule", "");
  for (const rule *each = rules; each < rules_end; each++) {
    if (state_find(self, each->key) && !applies(self, each)) return refuse_misplaced(self, each);
  }
  for (const rule *each = rules; each < rules_end; each++) {
    const bool is_needed =
        each->flags & NEEDED || (!strcmp(each->key, "gamma") && !strcmp(schedule, "exponential"));
    if (is_needed && applies(self, each) && !state_find(self, each->key)) {
      return fail(FERRULE_ERROR_ARGUMENT, "the schedule \"%s\" needs %s. Pass it.", schedule,
                  each->key);
    }
  }
  if (setting_number(self, "nesterov", 0) &&
      (!setting_number(self, "momentum", 0) || setting_number(self, "dampening", 0))) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "nesterov needs a momentum and no dampening. Change those.");
  }
  return FERRULE_OK;
}

ferrule_status settings_parse(const ferrule_setting *given, int32_t count, native_state *parsed) {
  TRY(check_list(given, count, "settings"));
  for (const ferrule_setting *each = given; each - given < count; each++) {
    if (!each->key) return fail_null("settings[].key");
    const option_word key = word_from(each->key);
    const rule *of = rule_for(key.text);
    if (!of) return refuse_key(key.text);
    if (state_find(parsed, of->key) && !(of->flags & LIST))
      return fail(FERRULE_ERROR_ARGUMENT, "%s is given twice. Pass it once.", of->key);
    const char *text = each->text && *each->text ? each->text : NULL;
    TRY(of->numbers ? take_number(parsed, of, text, each->number) : take_text(parsed, of, text));
  }
  /* A loss from a file is known to add up over ranks only if the caller says how. */
  const bool has_reduction = state_find(parsed, "reduction");
  TRY(state_set(parsed,
                &(ferrule_array){(void *)&has_reduction, "has_reduction", .dtype = FERRULE_BOOL}));
  for (const rule *each = rules; each < rules_end; each++) {
    if (each->names && !each->owner && !state_find(parsed, each->key))
      TRY(set_text(parsed, each->key, each->names, strcspn(each->names, ",")));
  }
  return check_together(parsed);
}

ferrule_status settings_adjust(native_state *self, const char *key, double value) {
  const option_word word = word_from(key);
  const rule *of = rule_for(word.text);
  if (!of || !(of->flags & ADJUSTABLE)) {
    return fail(FERRULE_ERROR_KEY, "\"%s\" cannot be set during a run. These can: %s.", word.text,
                keys_of(ADJUSTABLE, NULL, NULL).text);
  }
  return applies(self, of) ? take_number(self, of, NULL, value) : refuse_misplaced(self, of);
}

/* ---- For the trainers that torch runs ---- */

ferrule_status ferrule_internal_settings_parse(const ferrule_setting *given, int32_t count,
                                               void **packed, size_t *packed_size) {
  native_state parsed = {0};
  bytes copy = {0};
  ferrule_status status = settings_parse(given, count, &parsed);
  if (status == FERRULE_OK) status = state_pack(&parsed, &copy);
  state_clear(&parsed);
  *packed = (void *)copy.data;
  *packed_size = copy.size;
  return status;
}

double ferrule_internal_settings_rate(const void *packed, size_t packed_size, int64_t updates) {
  native_state all = {0};
  const bool is_read = state_unpack(&all, (bytes){packed, packed_size}) == FERRULE_OK;
  const double rate = is_read ? settings_learning_rate(&all, updates) : NAN;
  state_clear(&all);
  return rate;
}

int32_t ferrule_internal_setting_is_saved(const char *key) { return setting_is_saved(key); }
