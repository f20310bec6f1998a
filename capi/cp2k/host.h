/* The program that this library has been preloaded into. */
#pragma once

#pragma GCC visibility push(default)
#include "ferrule.h"
#pragma GCC visibility pop

/* CP2K's functions have no way to fail, so a failure ends the program. */
_Noreturn void stop(const char *function, const char *message);

/* Stops unless every `torch_c_` symbol of the program is one that this library stands in for. Any
 * other would be libtorch's version, and would be given one of our handles. */
void check_host(void);
