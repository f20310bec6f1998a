#include "devices.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "python/bridge.h"
#include "python/runtime.h"

static atomic_int tf32_setting = -1;

option_word device_requested(const char *device) {
  option_word given = word_from(device), setting = word_from_environment("FERRULE_DEVICE");
  bool is_named = *given.text && strcmp(given.text, "auto") != 0;
  option_word chosen = is_named || !*setting.text ? given : setting;
  return strcmp(chosen.text, "cpu:0") == 0 ? word_from("cpu") : chosen;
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

ferrule_status ferrule_cuda_count(int32_t *count) {
  if (!count || has_gpu_driver()) return count_devices("cuda_count", count);
  *count = 0;
  return FERRULE_OK;
}

ferrule_status ferrule_ipu_count(int32_t *count) { return count_devices("ipu_count", count); }

ferrule_status ferrule_cuda_allow_tf32(int32_t allow) {
  tf32_setting = allow != 0;
  return runtime_is_connected() ? runtime_call("apply_torch_settings", "") : FERRULE_OK;
}

int32_t ferrule_internal_tf32_setting(void) { return tf32_setting; }

ferrule_status ferrule_cuda_set_stream(int32_t device_index, void *stream) {
  if (device_index < 0) {
    return fail(FERRULE_ERROR_DEVICE, "The stream's device is %d. Count devices from 0.",
                device_index);
  }
  runtime_set_stream(device_index, stream);
  return FERRULE_OK;
}
