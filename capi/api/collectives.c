/* Collectives. The ranks first agree on the call. Then host memory goes through MPI, and any other
 * through the runtime. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/options.h"
#include "base/threads.h"
#include "python/runtime.h"
#include "ranks/arrays.h"
#include "ranks/ballot.h"
#include "tensor.h"

ferrule_status ferrule_comm_agree(int32_t comm, ferrule_status status, const char *message) {
  status = failure_of_host(status, message);
  ranks group;
  TRY(ferrule_internal_ranks_open(comm, &group));
  return ranks_settle(group, "ferrule_comm_agree", status);
}

static ferrule_status admit(ferrule_status status, int32_t comm) {
  return status == FERRULE_OK ? status : ferrule_comm_agree(comm, status, ferrule_error_message());
}

static ferrule_status check_operation(const ferrule_array *array, const char *operation) {
  const char *allowed = "\"sum\", \"prod\", \"min\", \"max\"";
  char quoted[sizeof(option_word) + 2];
  snprintf(quoted, sizeof quoted, "\"%s\"", operation);
  if (strchr(operation, ',') || !strstr(allowed, quoted)) {
    return fail(FERRULE_ERROR_ARGUMENT, "there is no operation %s. Use one of: %s.", quoted,
                allowed);
  }
  if (array->dtype == FERRULE_BOOL) allowed = "\"min\", \"max\"";
  if (array->dtype == FERRULE_COMPLEX64 || array->dtype == FERRULE_COMPLEX128)
    allowed = array->device_type == FERRULE_CPU ? "\"sum\", \"prod\"" : "\"sum\"";
  if (strstr(allowed, quoted)) return FERRULE_OK;
  return fail(FERRULE_ERROR_DTYPE, "%s does not apply to this %s array. Use one of: %s.", quoted,
              dtype_name(array->dtype), allowed);
}

static ferrule_status check_call(ranks group, const ferrule_array *array, const char *operation,
                                 const int32_t *root) {
  int32_t threads;
  TRY(array_validate(array, "array", 0));
  TRY(threads_from_environment(&threads));
  if (operation) TRY(check_operation(array, operation));
  if (root && (*root < 0 || *root >= group.size)) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "root is %d, but the communicator has ranks 0 to %d. Pass one.", *root,
                group.size - 1);
  }
  for (int32_t axis = 0; axis < array->rank; axis++) {
    if (!array->strides[axis] && array->shape[axis] > 1 && array_elements(array))
      return fail(FERRULE_ERROR_ARGUMENT, "the array repeats its elements in memory. Pass a copy.");
  }
  return FERRULE_OK;
}

static bool is_column_major(const ferrule_array *array) {
  long long step = 0;
  for (int32_t axis = 0; axis < array->rank; axis++) {
    if (array->shape[axis] < 2) continue;
    if (llabs(array->strides[axis]) < step) return false;
    step = llabs(array->strides[axis]);
  }
  return true;
}

/* A broadcast has no `operation`, and an all-reduce no `root`. */
static ferrule_status exchange(const ferrule_array *array, const char *operation,
                               const int32_t *root, int32_t comm) {
  ranks group;
  TRY(ferrule_internal_ranks_open(comm, &group));
  const ferrule_status status = check_call(group, array, operation, root);
  if (status != FERRULE_OK) return ranks_settle(group, "", status);

  char call[sizeof(shape_text) + 128] = "all_reduce";
  if (root) sprintf(call, "%s rank %d", operation ? "reduce to" : "broadcast from", *root);
  if (operation) sprintf(strchr(call, 0), " with \"%.4s\"", operation);
  const bool is_on_host = array->device_type == FERRULE_CPU;
  sprintf(strchr(call, 0), " of %s with shape %s%s", dtype_name(array->dtype),
          format_shape(array->rank, array->shape, false).text, is_on_host ? "" : " on cuda");
  int64_t votes[FERRULE_INTERNAL_VOTES] = {!is_column_major(array)};
  TRY(ferrule_internal_ranks_agree(group, call, FERRULE_OK, votes));

  /* Elements travel in row-major order, unless every rank's array is column-major. */
  ferrule_array ordered;
  array_reorder(&ordered, array, !votes[0]);
  const int32_t place = root ? *root : FERRULE_INTERNAL_ALL_RANKS;
  if (is_on_host) return ranks_exchange(group, &ordered, operation, place);
  return ranks_unless_unheard(
      group, runtime_call("array_exchange", "Wsii", &ordered, 1, operation ? operation : "",
                          (int64_t)place, (int64_t)comm));
}

ferrule_status ferrule_array_all_reduce(const ferrule_array *array, const char *operation,
                                        int32_t comm) {
  if (!operation) return admit(fail_null("operation"), comm);
  return exchange(array, word_from(operation).text, NULL, comm);
}

ferrule_status ferrule_array_reduce(const ferrule_array *array, const char *operation, int32_t root,
                                    int32_t comm) {
  if (!operation) return admit(fail_null("operation"), comm);
  return exchange(array, word_from(operation).text, &root, comm);
}

ferrule_status ferrule_array_broadcast(const ferrule_array *array, int32_t root, int32_t comm) {
  return exchange(array, NULL, &root, comm);
}

static ferrule_status describe_target(ferrule_tensor handle, ferrule_array *array) {
  TRY(ferrule_tensor_describe(handle, array));
  return tensors_check_writable(&handle, 1);
}

ferrule_status ferrule_tensor_all_reduce(ferrule_tensor tensor, const char *operation,
                                         int32_t comm) {
  ferrule_array array;
  TRY(admit(describe_target(tensor, &array), comm));
  return ferrule_array_all_reduce(&array, operation, comm);
}

ferrule_status ferrule_tensor_reduce(ferrule_tensor tensor, const char *operation, int32_t root,
                                     int32_t comm) {
  ferrule_array array;
  TRY(admit(describe_target(tensor, &array), comm));
  return ferrule_array_reduce(&array, operation, root, comm);
}

ferrule_status ferrule_tensor_broadcast(ferrule_tensor tensor, int32_t root, int32_t comm) {
  ferrule_array array;
  TRY(admit(describe_target(tensor, &array), comm));
  return ferrule_array_broadcast(&array, root, comm);
}
