#include "devices.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "error.h"
#include "runtime.h"

const char *device_requested(const char *device) {
  if (device && *device && strcmp(device, "auto") != 0) return device;
  const char *setting = getenv("FERRULE_DEVICE");
  return setting && *setting ? setting : device ? device : "";
}

static bool has_gpu_driver(void) {
  /* NVIDIA, WSL, and AMD, which torch also calls CUDA. */
  return !access("/dev/nvidiactl", F_OK) || !access("/dev/dxg", F_OK) || !access("/dev/kfd", F_OK);
}

bool device_is_host(const char *device) {
  return !*device || !strcmp(device, "cpu") || (!strcmp(device, "auto") && !has_gpu_driver());
}

static ferrule_status count_devices(const char *entry, int32_t *count) {
  if (!count) return fail_null("count");
  int64_t found;
  TRY(runtime_call(entry, ">i", &found));
  *count = (int32_t)found;
  return FERRULE_OK;
}

ferrule_status ferrule_cuda_count(int32_t *count) { return count_devices("cuda_count", count); }

ferrule_status ferrule_ipu_count(int32_t *count) { return count_devices("ipu_count", count); }

ferrule_status ferrule_cuda_allow_tf32(int32_t allow) {
  return runtime_call("cuda_allow_tf32", "i", (int64_t)allow);
}
