/* Every engine's derivatives are matched to the caller's arrays here. */
#include "derivative_call.h"

#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"

const char *const derivative_names[3] = {"gradient", "tangent", "jacobian"};
static const char *const seed_roles[3] = {"weight", "direction", ""};

typedef struct {
  array_list arrays;
  ferrule_internal_match *matches;
  const char *role;
} group;

static group seeds_of(const derivative_call *call) {
  return (group){call->seeds, call->matches, seed_roles[call->kind]};
}

static group derivatives_of(const derivative_call *call) {
  return (group){call->derivatives, call->matches + call->seeds.count,
                 derivative_names[call->kind]};
}

static group outputs_of(const derivative_call *call) {
  return (group){call->outputs, derivatives_of(call).matches + call->derivatives.count, "output"};
}

/* The index of the array whose key is the first `length` bytes of `key`, or -1. */
static int32_t find_key(array_list list, const char *key, size_t length) {
  for (int32_t index = 0; index < list.count; index++) {
    const char *own = list.at[index].key;
    if (own && length && strncmp(own, key, length) == 0 && !own[length]) return index;
  }
  return -1;
}

static int32_t count_reals(array_list list) {
  int32_t count = 0;
  for (int32_t index = 0; index < list.count; index++) count += dtype_is_real(list.at[index].dtype);
  return count;
}

/* The index of the real array that has `earlier` real ones before it. */
static int32_t real_after(array_list list, int32_t earlier) {
  int32_t index = 0;
  while (!dtype_is_real(list.at[index].dtype) || earlier-- > 0) index++;
  return index;
}

/* The first of `list` from `start` on whose key none of `takers` has. */
static int32_t next_unnamed(array_list list, int32_t start, array_list takers) {
  for (; start < list.count; start++) {
    const char *key = list.at[start].key;
    if (!key || find_key(takers, key, strlen(key)) < 0) break;
  }
  return start;
}

/* A copy of an input with its axes in the model's order. */
static ferrule_array input_in_model_order(const derivative_call *call, int32_t index) {
  ferrule_array input;
  array_reorder(&input, &call->inputs.at[index], call->settings->reversed);
  return input;
}

static ferrule_status check_like(const derivative_call *call, group members, int32_t index,
                                 const ferrule_array *like, const char *what) {
  return array_check_like(call->settings->name, call->settings->reversed, members.role, index,
                          &members.arrays.at[index], what, like);
}

/* ---- Inputs ---- */

static ferrule_status match_to_inputs(const derivative_call *call, group members) {
  const array_list inputs = call->inputs, arrays = members.arrays;
  const char *name = call->settings->name;
  for (int32_t index = 0, next = 0; index < arrays.count || !arrays.count; index++) {
    int32_t found = -1;
    if (arrays.count && array_has_key(&arrays.at[index])) {
      const char *key = arrays.at[index].key;
      if (find_key(arrays, key, strlen(key)) < index) {
        return fail(FERRULE_ERROR_KEY, "%s: two %ss have the same key. Pass each once.", name,
                    members.role);
      }
      found = find_key(inputs, key, strlen(key));
    } else if (arrays.count) {
      do found = next = next_unnamed(inputs, next, arrays);
      while (next++ < inputs.count && !dtype_is_real(inputs.at[found].dtype));
    }
    if (found < 0 || found >= inputs.count || !dtype_is_real(inputs.at[found].dtype)) {
      return fail(FERRULE_ERROR_ARGUMENT,
                  "%s: it got %d %ss, for %d real inputs. Each needs a real input with the same "
                  "key, or at the same position among the real inputs.",
                  name, arrays.count, members.role, count_reals(inputs));
    }
    members.matches[index].input = found;
    ferrule_array input = input_in_model_order(call, found);
    TRY(check_like(call, members, index, &input, "its input"));
  }
  return FERRULE_OK;
}

ferrule_status derivative_match_inputs(derivative_call *call) {
  const group groups[] = {
      {call->inputs, NULL, "input"}, seeds_of(call), derivatives_of(call), outputs_of(call)};
  for (const group *each = groups; each < groups + 4; each++) {
    for (int32_t index = 0; index < each->arrays.count; index++) {
      TRY(array_validate(&each->arrays.at[index], each->role, index));
      if (each->matches) each->matches[index] = (ferrule_internal_match){.input = -1, .result = -1};
    }
  }
  if (call->kind == FERRULE_INTERNAL_JACOBIAN) return FERRULE_OK;
  bool is_gradient = call->kind == FERRULE_INTERNAL_GRADIENT;
  return match_to_inputs(call, is_gradient ? derivatives_of(call) : seeds_of(call));
}

/* ---- Results ---- */

typedef struct {
  char text[512];
} key_list;

static key_list keys_of(array_list list) {
  key_list keys = {""};
  for (size_t used = 0, index = 0; index < (size_t)list.count && used < sizeof keys; index++) {
    used += (size_t)snprintf(keys.text + used, sizeof keys - used, "%s\"%s\"", index ? ", " : "",
                             list.at[index].key);
  }
  return keys;
}

static ferrule_status match_to_results(const derivative_call *call, group members,
                                       array_list results) {
  const array_list arrays = members.arrays;
  const char *name = call->settings->name;
  for (int32_t index = 0, next = 0; index < arrays.count || !arrays.count; index++) {
    int32_t found = results.count;
    if (arrays.count && array_has_key(&arrays.at[index])) {
      const char *key = arrays.at[index].key;
      if ((found = find_key(results, key, strlen(key))) < 0) {
        return fail(FERRULE_ERROR_KEY, "%s: it has no result \"%s\". Use one of: %s.", name, key,
                    keys_of(results).text);
      }
    } else if (arrays.count == results.count) {
      found = next_unnamed(results, next, arrays);
      next = found + 1;
    }
    if (found >= results.count) {
      return fail(FERRULE_ERROR_ARGUMENT,
                  "%s: it got %d %ss, but has %d results: %s. Pass one for each, or give every one "
                  "the key of its result.",
                  name, arrays.count, members.role, results.count, keys_of(results).text);
    }
    members.matches[index].result = found;
    TRY(check_like(call, members, index, &results.at[found], "the result"));
  }
  return FERRULE_OK;
}

/* ---- Jacobians ---- */

static void append_axes(ferrule_array *to, const ferrule_array *from, int32_t first, bool merges) {
  if (merges) to->shape[to->rank++] = 1;
  for (int32_t axis = first; axis < from->rank; axis++) {
    if (!merges) to->shape[to->rank++] = 1;
    to->shape[to->rank - 1] *= from->shape[axis];
  }
}

/* Describes the Jacobian of `y` by `x` with these row axes, if there is one. In the caller's own
 * order of axes, those of the result come before those of the input. */
static bool describe_jacobian(const ferrule_array *y, const ferrule_array *x,
                              ferrule_internal_match form, bool reversed, ferrule_array *jacobian) {
  int32_t rows = form.row_axes, rank = form.is_matrix ? rows + 2 : x->rank + y->rank - rows;
  if (rows < 0 || rows > x->rank || rows > y->rank || rank > FERRULE_MAX_RANK) return false;
  if (memcmp(x->shape, y->shape, (size_t)rows * sizeof *x->shape) != 0) return false;
  *jacobian = *y;
  jacobian->rank = rows;
  append_axes(jacobian, reversed ? x : y, rows, form.is_matrix);
  append_axes(jacobian, reversed ? y : x, rows, form.is_matrix);
  return true;
}

/* The array's shape tells how many axes count rows. */
static ferrule_status match_form(const derivative_call *call, int32_t index,
                                 const ferrule_array *y) {
  const group members = derivatives_of(call);
  const ferrule_array *array = &members.arrays.at[index];
  const bool reversed = call->settings->reversed;
  ferrule_internal_match *match = &members.matches[index];
  ferrule_array x = input_in_model_order(call, match->input), expected = *y;
  for (match->is_matrix = 0; match->is_matrix < 2; match->is_matrix++) {
    match->row_axes = match->is_matrix ? array->rank - 2 : x.rank + y->rank - array->rank;
    if (describe_jacobian(y, &x, *match, reversed, &expected) &&
        array_has_shape(array, expected.rank, expected.shape, reversed)) {
      return check_like(call, members, index, &expected, "the Jacobian");
    }
  }
  ferrule_internal_match usual = {.row_axes = x.rank > 1};
  if (!describe_jacobian(y, &x, usual, reversed, &expected)) {
    usual = (ferrule_internal_match){.is_matrix = x.rank + y->rank > FERRULE_MAX_RANK};
    describe_jacobian(y, &x, usual, reversed, &expected);
  }
  return fail(FERRULE_ERROR_SHAPE,
              "%s: jacobian %d has %sshape %s, but for an input of shape %s and a result of shape "
              "%s the Jacobian has %s. Pass an array of that shape.",
              call->settings->name, index + 1, reversed ? "Fortran " : "",
              format_shape(array->rank, array->shape, false).text,
              format_shape(x.rank, x.shape, reversed).text,
              format_shape(y->rank, y->shape, reversed).text,
              format_shape(expected.rank, expected.shape, reversed).text);
}

static bool names_real_pair(const derivative_call *call, array_list results,
                            const ferrule_internal_match *match) {
  return match->result >= 0 && dtype_is_real(results.at[match->result].dtype) &&
         match->input >= 0 && dtype_is_real(call->inputs.at[match->input].dtype);
}

/* "result/input", or either one alone if the other is the only real one. */
static bool match_pair_by_key(const derivative_call *call, array_list results, const char *key,
                              ferrule_internal_match *match) {
  for (const char *slash = strchr(key, '/'); slash; slash = strchr(slash + 1, '/')) {
    match->result = find_key(results, key, (size_t)(slash - key));
    match->input = find_key(call->inputs, slash + 1, strlen(slash + 1));
    if (names_real_pair(call, results, match)) return true;
  }
  match->result = count_reals(results) == 1 ? real_after(results, 0) : -1;
  match->input = find_key(call->inputs, key, strlen(key));
  if (names_real_pair(call, results, match)) return true;
  match->result = find_key(results, key, strlen(key));
  match->input = count_reals(call->inputs) == 1 ? real_after(call->inputs, 0) : -1;
  return names_real_pair(call, results, match);
}

static ferrule_status match_jacobians(const derivative_call *call, array_list results) {
  const group members = derivatives_of(call);
  const int32_t count = members.arrays.count, reals = count_reals(results);
  const int32_t each = reals && count % reals == 0 ? count / reals : 0;
  const char *name = call->settings->name;
  for (int32_t index = 0; index < count || !count; index++) {
    ferrule_internal_match *match = &members.matches[index];
    if (count && array_has_key(&members.arrays.at[index])) {
      if (!match_pair_by_key(call, results, members.arrays.at[index].key, match)) {
        return fail(FERRULE_ERROR_KEY,
                    "%s: jacobian %d has the key \"%s\". Use \"result/input\", with the key of a "
                    "real result (of %s) and the key that the call gives a real input.",
                    name, index + 1, members.arrays.at[index].key, keys_of(results).text);
      }
    } else if (each && each <= count_reals(call->inputs)) {
      match->result = real_after(results, index / each);
      match->input = real_after(call->inputs, index % each);
    } else {
      return fail(FERRULE_ERROR_ARGUMENT,
                  "%s: it got %d jacobians, for %d real results and %d real inputs. For each "
                  "result in turn pass one for each input, or give every one a key "
                  "\"result/input\".",
                  name, count, reals, count_reals(call->inputs));
    }
    TRY(match_form(call, index, &results.at[match->result]));
  }
  return FERRULE_OK;
}

ferrule_status ferrule_internal_match_results(void *pointer, const ferrule_array *described,
                                              int32_t result_count) {
  const derivative_call *call = pointer;
  const array_list results = {described, result_count};
  if (call->kind == FERRULE_INTERNAL_JACOBIAN) {
    TRY(match_jacobians(call, results));
  } else {
    bool is_gradient = call->kind == FERRULE_INTERNAL_GRADIENT;
    TRY(match_to_results(call, is_gradient ? seeds_of(call) : derivatives_of(call), results));
  }
  return call->outputs.count ? match_to_results(call, outputs_of(call), results) : FERRULE_OK;
}
