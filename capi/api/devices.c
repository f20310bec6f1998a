#include "devices.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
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

/* Such a list ends at its first entry that is neither a number nor a UUID. So "", "-1" and Slurm's
 * "NoDevFiles" all list none. */
static bool lists_no_gpu(const char *variable) {
  const char *list = getenv(variable);
  if (!list) return false;
  list += strspn(list, " \t+");
  return !isdigit((unsigned char)*list) && strncmp(list, "GPU-", 4) && strncmp(list, "MIG-", 4);
}

/* Natively, or under WSL. */
static bool has_nvidia_driver(void) {
  return !access("/dev/nvidiactl", F_OK) || !access("/dev/dxg", F_OK);
}

static bool has_amd_driver(void) { return !access("/dev/kfd", F_OK); }

bool device_gpus_are_amds(void) { return has_amd_driver() && !has_nvidia_driver(); }

/* torch calls AMD's GPUs CUDA too. */
static bool may_have_gpu(void) {
  if (has_nvidia_driver() && !lists_no_gpu("CUDA_VISIBLE_DEVICES")) return true;
  const char *list = getenv("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
  return has_amd_driver() && !lists_no_gpu(list) && !lists_no_gpu("ROCR_VISIBLE_DEVICES");
}

bool device_is_host(const char *device) {
  return !*device || !strcmp(device, "cpu") || (!strcmp(device, "auto") && !may_have_gpu());
}

static ferrule_status count_devices(const char *entry, int32_t *count) {
  if (!count) return fail_null("count");
  int64_t found;
  TRY(runtime_call(entry, ">i", &found));
  *count = (int32_t)found;
  return FERRULE_OK;
}

ferrule_status ferrule_cuda_count(int32_t *count) {
  if (!count || may_have_gpu()) return count_devices("cuda_count", count);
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
