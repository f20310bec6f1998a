/* Starting Python. It is never finalised. */
#pragma once

#include <stdbool.h>

#include "ferrule.h"

bool interpreter_is_running(void);

/* Starts Python, unless the host runs one already, and imports the runtime, which then calls
 * ferrule_internal_connect. A failure is remembered and reported by every later call. */
ferrule_status interpreter_start(void);
