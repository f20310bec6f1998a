/* Starting Python. It is never finalised. */
#pragma once

#include "ferrule.h"

/* Starts Python, unless the host runs one already, and imports the runtime, which then calls
 * ferrule_internal_connect. A failure is remembered and reported by every later call. */
ferrule_status interpreter_start(void);
