/* What can be known of devices before Python starts. */
#pragma once

#include <stdbool.h>

#include "base/options.h"

/* `device` if it names one, else FERRULE_DEVICE, else "auto" or "" as it was passed. */
option_word device_requested(const char *device);

/* Whether a requested device is sure to be the CPU. */
bool device_is_host(const char *device);

/* Whether this machine's GPUs run under ROCm. */
bool device_gpus_are_amds(void);
