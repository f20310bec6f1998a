#include "derivative_plans.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"

enum { MOST_ROUTES = 64, FEW_ARRAYS = 12 };

typedef struct named_plan {
  struct named_plan *next;
  native_plan *plan;
  char name[];
} named_plan;

/* Where one of the plan's arrays comes from. */
typedef struct {
  int32_t index; /* among the call's matched arrays */
  /* The first `result_axes` axes trade places with the `input_axes` after them. */
  int32_t result_axes, input_axes;
} source;

/* One block of memory, with its name after its sources. */
struct route {
  size_t size;
  int32_t seed_count, count;
  source sources[];
};

typedef struct {
  size_t size; /* beyond `bytes` if they did not fit */
  char bytes[512];
} signature;

typedef struct shortcut {
  struct shortcut *next;
  const native_plan *plan;
  route *way;
  signature calls;
} shortcut;

/* Both lists only grow, at the front, so readers need no lock. */
struct derivative_plans {
  _Atomic(named_plan *) plans;
  _Atomic(shortcut *) shortcuts;
  atomic_int shortcut_count;
};

derivative_plans *derivative_plans_new(void) { return calloc(1, sizeof(derivative_plans)); }

void derivative_plans_free(derivative_plans *self) {
  if (!self) return;
  for (named_plan *each = self->plans, *next; each; each = next) {
    next = each->next;
    native_close(each->plan);
    free(each);
  }
  for (shortcut *each = self->shortcuts, *next; each; each = next) {
    next = each->next;
    free(each->way);
    free(each);
  }
  free(self);
}

ferrule_status derivative_plans_add(derivative_plans *self, const char *name, native_plan *plan) {
  named_plan *entry = self ? malloc(sizeof *entry + strlen(name) + 1) : NULL;
  if (!entry) {
    native_close(plan);
    return fail_memory();
  }
  *entry = (named_plan){self->plans, plan};
  strcpy(entry->name, name);
  while (!atomic_compare_exchange_weak(&self->plans, &entry->next, entry)) continue;
  return FERRULE_OK;
}

const native_plan *derivative_plans_find(const derivative_plans *self, const char *name) {
  const named_plan *each = self ? self->plans : NULL;
  while (each && strcmp(each->name, name) != 0) each = each->next;
  return each ? each->plan : NULL;
}

/* ---- Names ---- */

typedef struct {
  char *text;
  source from;
  bool is_seed;
} line;

static int compare_lines(const void *a, const void *b) {
  return strcmp(((const line *)a)->text, ((const line *)b)->text);
}

static ferrule_status write_line(const derivative_call *call, int32_t index,
                                 const char *const *input_keys, const ferrule_array *results,
                                 line *out) {
  const ferrule_internal_match match = call->matches[index];
  const char *input = match.input < 0 ? "" : input_keys[match.input];
  const char *result = match.result < 0 ? "" : results[match.result].key;
  if (strpbrk(input, "\t\n") || strpbrk(result, "\t\n")) return NATIVE_NOT_COVERED;
  *out = (line){.from.index = index, .is_seed = index < call->seeds.count};
  int length;
  if (match.input >= 0 && match.result >= 0) {
    int32_t inner = call->inputs.at[match.input].rank - match.row_axes;
    length = asprintf(&out->text, "%s %d %s\t%s", match.is_matrix ? "matrix" : "block", inner,
                      result, input);
    if (call->settings->reversed) {
      out->from.input_axes = match.is_matrix ? 1 : inner;
      out->from.result_axes = match.is_matrix ? 1 : results[match.result].rank - match.row_axes;
    }
  } else {
    bool is_output = index >= call->seeds.count + call->derivatives.count;
    const char *word = is_output ? "y" : match.input < 0 ? "of" : "by";
    length = asprintf(&out->text, "%s %s%s", word, result, input);
  }
  if (length >= 0) return FERRULE_OK;
  out->text = NULL;
  return fail_memory();
}

const char *route_name(const route *self) { return (const char *)(self->sources + self->count); }

static ferrule_status join_lines(const derivative_call *call, line *lines, int32_t count,
                                 route **found) {
  const char *kind = derivative_names[call->kind];
  qsort(lines, (size_t)count, sizeof *lines, compare_lines);
  size_t size = sizeof(route) + (size_t)count * sizeof(source) + strlen(kind) + 1;
  for (int32_t index = 0; index < count; index++) size += strlen(lines[index].text) + 1;
  route *way = *found = malloc(size);
  if (!way) return fail_memory();
  *way = (route){size, 0, count};
  for (int32_t index = 0; index < count; index++) way->seed_count += lines[index].is_seed;
  char *end = stpcpy((char *)route_name(way), kind);
  source *seeds = way->sources, *others = seeds + way->seed_count;
  for (const line *each = lines; each < lines + count; each++) {
    *(each->is_seed ? seeds++ : others++) = each->from;
    end = stpcpy(stpcpy(end, "\n"), each->text);
  }
  return FERRULE_OK;
}

ferrule_status route_new(const derivative_call *call, const char *const *input_keys,
                         const ferrule_array *results, route **found) {
  line *lines = calloc((size_t)matched_count(call), sizeof *lines);
  if (!lines) return fail_memory();
  ferrule_status status = FERRULE_OK;
  int32_t count = 0;
  for (int32_t index = 0; index < matched_count(call) && status == FERRULE_OK; index++) {
    const int32_t input = call->matches[index].input;
    if (input < 0 || input_keys[input]) {
      status = write_line(call, index, input_keys, results, &lines[count++]);
    } else if (matched_array(call, index)->device_type != FERRULE_CPU) {
      status = NATIVE_NOT_COVERED;
    }
  }
  if (status == FERRULE_OK) status = join_lines(call, lines, count, found);
  for (int32_t index = 0; index < count; index++) free(lines[index].text);
  free(lines);
  return status;
}

/* ---- Running ---- */

/* Its ranks are those of a call that was validated. */
static inline void copy_axes(ferrule_array *to, const ferrule_array *from, source way) {
  memcpy(to, from, offsetof(ferrule_array, shape));
  const int32_t moved = way.result_axes + way.input_axes;
  for (int32_t axis = 0; axis < from->rank; axis++) {
    int32_t own = axis >= moved           ? axis
                  : axis < way.input_axes ? axis + way.result_axes
                                          : axis - way.input_axes;
    to->shape[axis] = from->shape[own];
    to->strides[axis] = from->strides[own];
  }
}

static inline ferrule_status follow(const route *way, const native_plan *plan,
                                    const derivative_call *call) {
  const int32_t inputs = call->inputs.count, count = inputs + way->count;
  ferrule_array few[FEW_ARRAYS];
  ferrule_array *arrays = count <= FEW_ARRAYS ? few : malloc((size_t)count * sizeof *arrays);
  if (!arrays) return fail_memory();
  for (int32_t index = 0; index < inputs; index++) {
    copy_axes(&arrays[index], &call->inputs.at[index], (source){0});
  }
  for (int32_t index = 0; index < way->count; index++) {
    const source from = way->sources[index];
    copy_axes(&arrays[inputs + index], matched_array(call, from.index), from);
    arrays[inputs + index].key = NULL;
  }
  const int32_t read = inputs + way->seed_count;
  ferrule_status status =
      native_forward(plan, call->settings, arrays, read, arrays + read, count - read);
  if (arrays != few) free(arrays);
  return status;
}

static inline void put(signature *calls, int32_t value) {
  if (calls->size < sizeof calls->bytes) calls->bytes[calls->size] = (char)value;
  /* What no byte can hold must not pass for something else. */
  calls->size += (uint32_t)value <= UINT8_MAX ? 1 : sizeof calls->bytes + 1;
}

static inline void sign(const derivative_call *call, signature *calls) {
  const array_list lists[] = {call->inputs, call->seeds, call->derivatives, call->outputs};
  calls->size = 0;
  put(calls, call->kind);
  for (const array_list *list = lists; list < lists + 4; list++) {
    put(calls, list->count);
    for (const ferrule_array *array = list->at; array - list->at < list->count; array++) {
      put(calls, array->dtype);
      put(calls, array->rank);
      for (const char *key = array->key; key && *key; key++) put(calls, (unsigned char)*key);
      put(calls, 0);
    }
  }
}

static inline bool is_for(const shortcut *known, const signature *calls) {
  return known->calls.size == calls->size && !memcmp(known->calls.bytes, calls->bytes, calls->size);
}

ferrule_status derivative_plans_repeat(const derivative_plans *self, const derivative_call *call) {
  signature calls;
  sign(call, &calls);
  for (const shortcut *known = self->shortcuts; known; known = known->next) {
    if (is_for(known, &calls)) return follow(known->way, known->plan, call);
  }
  return NATIVE_NOT_COVERED;
}

static void remember(derivative_plans *self, const route *way, const native_plan *plan,
                     const derivative_call *call) {
  if (self->shortcut_count >= MOST_ROUTES) return;
  shortcut *entry = malloc(sizeof *entry);
  route *kept = malloc(way->size);
  if (entry) sign(call, &entry->calls);
  if (!entry || !kept || entry->calls.size > sizeof entry->calls.bytes) {
    free(entry);
    free(kept);
    return;
  }
  entry->way = memcpy(kept, way, way->size);
  entry->plan = plan;
  entry->next = self->shortcuts;
  while (!atomic_compare_exchange_weak(&self->shortcuts, &entry->next, entry)) continue;
  self->shortcut_count++;
}

/* The derivatives by inputs that the model never looks at. */
static void clear_the_rest(const route *way, const derivative_call *call) {
  for (int32_t index = call->seeds.count; index < matched_count(call); index++) {
    bool is_written = false;
    for (int32_t i = 0; i < way->count; i++) is_written |= way->sources[i].index == index;
    if (is_written) continue;
    double zero = 0;
    ferrule_array zeros;
    array_reorder(&zeros, matched_array(call, index), false);
    zeros.data = &zero;
    memset(zeros.strides, 0, sizeof zeros.strides);
    array_copy(matched_array(call, index), &zeros);
  }
}

ferrule_status derivative_plans_run(derivative_plans *self, const route *way,
                                    const derivative_call *call) {
  const native_plan *plan = derivative_plans_find(self, route_name(way));
  if (!plan) return NATIVE_NOT_COVERED;
  TRY(follow(way, plan, call));
  if (way->count == matched_count(call)) {
    remember(self, way, plan, call);
  } else {
    clear_the_rest(way, call);
  }
  return FERRULE_OK;
}
