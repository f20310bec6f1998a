/* Keeps Python and torch from disturbing the host, and the host's settings from disturbing them. */
#pragma once

#include "ferrule.h"

/* Runs `body` with default floating-point modes, `threads` OpenMP threads and enough stack, and
 * then puts back what the host had. */
ferrule_status guard_run(ferrule_status (*body)(void *), void *data, int32_t threads);
