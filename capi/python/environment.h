/* Finds the Python environment that this library is installed in, from the library's own path. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "ferrule.h"

/* The folder that holds the `ferrule` package, or "" if the library was copied out of it. */
const char *environment_packages(void);

/* The environment's `python`, or FERRULE_PYTHON. */
ferrule_status environment_executable(char executable[PATH_MAX]);

/* Loads, with global symbols, the shared library that belongs to `executable`. */
ferrule_status environment_open_library(const char *executable, void **library);

/* Whether the message of a failed import or dlopen means that memory ran out. */
bool environment_lacks_memory(const char *cause);
