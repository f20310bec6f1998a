/* Collectives. The runtime does the work: here the calls of one rank are checked, and a refusal is
 * passed on to the other ranks, which would otherwise wait for this one. */
#include "collectives.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/threads.h"
#include "python/refusal.h"
#include "python/runtime.h"
#include "tensor.h"

ferrule_status ferrule_comm_agree(int32_t comm, ferrule_status status, const char *message) {
  char *copy =
      strdup(message ? message : ""); /* it may be this thread's last, which a failure frees */
  status = runtime_call("comm_agree", "iis#", (int64_t)comm, (int64_t)status, copy ? copy : "", 1);
  free(copy);
  return comm_unless_unheard(comm, status);
}

ferrule_status comm_unless_unheard(int32_t comm, ferrule_status status) {
  bool unheard = status != FERRULE_OK && !runtime_is_connected();
  return unheard ? refuse_without_python(comm, status) : status;
}

ferrule_status comm_share_status(int32_t comm, ferrule_status status) {
  return ferrule_comm_agree(comm, status, ferrule_error_message());
}

ferrule_status comm_read_file(int32_t comm, const char *path, bytes *content) {
  void *data = NULL;
  int64_t size;
  TRY(comm_unless_unheard(
      comm, runtime_call("comm_read_file", "isp#>i", (int64_t)comm, path, &data, 1, &size)));
  *content = (bytes){data, (size_t)size};
  return FERRULE_OK;
}

static ferrule_status admit(ferrule_status status, int32_t comm) {
  int32_t threads;
  if (status == FERRULE_OK) status = threads_from_environment(&threads);
  return status == FERRULE_OK ? status : comm_share_status(comm, status);
}

static ferrule_status check_reduction(const ferrule_array *array, const char *operation) {
  return operation ? array_validate(array, "array", 0) : fail_null("operation");
}

ferrule_status ferrule_array_all_reduce(const ferrule_array *array, const char *operation,
                                        int32_t comm) {
  TRY(admit(check_reduction(array, operation), comm));
  return comm_unless_unheard(
      comm, runtime_call("array_all_reduce", "Wsi", array, 1, operation, (int64_t)comm));
}

ferrule_status ferrule_array_reduce(const ferrule_array *array, const char *operation, int32_t root,
                                    int32_t comm) {
  TRY(admit(check_reduction(array, operation), comm));
  return comm_unless_unheard(comm, runtime_call("array_reduce", "Wsii", array, 1, operation,
                                                (int64_t)root, (int64_t)comm));
}

ferrule_status ferrule_array_broadcast(const ferrule_array *array, int32_t root, int32_t comm) {
  TRY(admit(array_validate(array, "array", 0), comm));
  return comm_unless_unheard(
      comm, runtime_call("array_broadcast", "Wii", array, 1, (int64_t)root, (int64_t)comm));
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
