#include "routes.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"

enum { MOST_ROUTES = 64, FEW_ARRAYS = 12 };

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

/* Its route follows it. */
typedef struct {
  shortcut link;
  const native_plan *first;
  signature calls;
} known_route;

static inline const route *route_of(const known_route *known) { return (const route *)(known + 1); }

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
      if (!dtype_is_real(array->dtype)) put(calls, array_truth(array) + 1);
      for (const char *key = array->key; key && *key; key++) put(calls, (unsigned char)*key);
      put(calls, 0);
    }
  }
}

ferrule_status route_repeat(const programs *table, const derivative_call *call) {
  signature calls;
  sign(call, &calls);
  for (const shortcut *each = table->shortcuts; each; each = each->next) {
    const known_route *known = (const known_route *)each;
    if (known->calls.size == calls.size && !memcmp(known->calls.bytes, calls.bytes, calls.size)) {
      return follow(route_of(known), known->first, call);
    }
  }
  return NATIVE_NOT_COVERED;
}

static void remember(programs *table, const route *way, const native_plan *first,
                     const derivative_call *call) {
  int count = 0;
  for (const shortcut *each = table->shortcuts; each; each = each->next) count++;
  known_route *entry = count < MOST_ROUTES ? malloc(sizeof *entry + way->size) : NULL;
  if (entry) sign(call, &entry->calls);
  if (!entry || entry->calls.size > sizeof entry->calls.bytes) {
    free(entry);
    return;
  }
  memcpy(entry + 1, way, way->size);
  entry->first = first;
  entry->link.next = table->shortcuts;
  while (!atomic_compare_exchange_weak(&table->shortcuts, &entry->link.next, &entry->link))
    continue;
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

ferrule_status route_run(programs *table, const route *way, const native_plan *first,
                         const derivative_call *call) {
  TRY(follow(way, first, call));
  if (way->count == matched_count(call)) {
    remember(table, way, first, call);
  } else {
    clear_the_rest(way, call);
  }
  return FERRULE_OK;
}
