#include "environment.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"
#include "base/options.h"

#define LIBPYTHON "libpython" FERRULE_PYTHON_ABI ".so"

static char packages[PATH_MAX];

/* Formats a path, and says whether something is there. */
__attribute__((format(printf, 2, 3))) static bool exists(char path[PATH_MAX], const char *format,
                                                         ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(path, PATH_MAX, format, arguments);
  va_end(arguments);
  return length < PATH_MAX && access(path, F_OK) == 0;
}

static void go_up(char *path, int levels) {
  for (char *slash; levels > 0 && (slash = strrchr(path, '/')); levels--) *slash = '\0';
}

/* At load, because the library's path may be relative and the host may change directory. */
__attribute__((constructor)) static void find_packages(void) {
  Dl_info info;
  char marker[PATH_MAX];
  if (dladdr(packages, &info) && realpath(info.dli_fname, packages)) {
    go_up(packages, 3); /* ferrule/lib/libferrule.so */
    if (exists(marker, "%s/ferrule/_boot.py", packages)) return;
  }
  packages[0] = '\0';
}

const char *environment_packages(void) { return packages; }

ferrule_status environment_executable(char executable[PATH_MAX]) {
  char setting[PATH_MAX];
  if (text_from_environment("FERRULE_PYTHON", setting, sizeof setting)) {
    if (exists(executable, "%s", setting)) return FERRULE_OK;
    return fail(FERRULE_ERROR_RUNTIME,
                "FERRULE_PYTHON names %s, which does not exist. Correct it or unset it.", setting);
  }
  if (!*packages) {
    return fail(
        FERRULE_ERROR_RUNTIME,
        "this copy of libferrule.so is outside its Python package. Use the installed one, or "
        "set FERRULE_PYTHON to a python that has Ferrule.");
  }
  char prefix[PATH_MAX], marker[PATH_MAX];
  strcpy(prefix, packages);
  go_up(prefix, 3); /* lib/pythonX.Y/site-packages */
  if (exists(marker, "%s/pyvenv.cfg", prefix)) {
    if (exists(executable, "%s/bin/python", prefix)) return FERRULE_OK;
    return fail(FERRULE_ERROR_RUNTIME,
                "%s is missing, or the Python that it links to is. Create the environment again.",
                executable);
  }
  /* A user or --target install has no interpreter beside it. */
  if (exists(executable, "%s/bin/python" FERRULE_PYTHON_VERSION, prefix) ||
      exists(executable, "%s", FERRULE_BUILD_PYTHON) ||
      exists(executable, "/usr/bin/python" FERRULE_PYTHON_VERSION)) {
    return FERRULE_OK;
  }
  return fail(FERRULE_ERROR_RUNTIME,
              "no Python " FERRULE_PYTHON_VERSION " was found for %s. Set FERRULE_PYTHON to one.",
              packages);
}

/* The interpreter behind a virtual environment's python, which may be a copy and not a link. */
static bool find_base_executable(const char *executable, char base[PATH_MAX]) {
  char line[PATH_MAX], path[PATH_MAX];
  strcpy(line, executable);
  go_up(line, 2);
  FILE *configuration = exists(path, "%s/pyvenv.cfg", line) ? fopen(path, "re") : NULL;
  bool found = false;
  while (configuration && !found && fgets(line, sizeof line, configuration)) {
    line[strcspn(line, "\r\n")] = '\0';
    found = strncmp(line, "home = ", 7) == 0 &&
            exists(path, "%s/python" FERRULE_PYTHON_VERSION, line + 7);
  }
  if (configuration) fclose(configuration);
  return realpath(found ? path : executable, base) != NULL;
}

bool environment_lacks_memory(const char *cause) {
  /* Without a limit, the loader says this of a file system that forbids running code. */
  struct rlimit limit;
  bool is_limited = getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  return (is_limited && strstr(cause, "failed to map segment")) || strstr(cause, "MemoryError") ||
         strstr(cause, "allocate memory");
}

static ferrule_status open_path(const char *path, const char *executable, void **library) {
  /* Python's extension modules expect its symbols in the global scope. */
  *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  if (*library) return FERRULE_OK;
  const char *cause = dlerror();
  if (environment_lacks_memory(cause)) {
    return fail(FERRULE_ERROR_MEMORY,
                "there is too little memory to load it (%s). Raise the limit, such as `ulimit -v`.",
                cause);
  }
  return fail(
      FERRULE_ERROR_RUNTIME,
      "the shared library of %s cannot be loaded (%s). Install it (Debian and Ubuntu: apt install "
      "libpython" FERRULE_PYTHON_VERSION
      "; conda: conda install libpython), or use a Python built with --enable-shared.",
      executable, cause);
}

ferrule_status environment_open_library(const char *executable, void **library) {
  char prefix[PATH_MAX] = "", path[PATH_MAX];
  if (find_base_executable(executable, prefix)) go_up(prefix, 2);
  if (exists(path, "%s/lib64/" LIBPYTHON ".1.0", prefix) ||
      exists(path, "%s/lib/" LIBPYTHON ".1.0", prefix) ||
      exists(path, "%s/lib/" LIBPYTHON, prefix)) {
    return open_path(path, executable, library);
  }
  /* Only the system's Python may take the system's library: another build's would not match. */
  return open_path(strcmp(prefix, "/usr") == 0 ? LIBPYTHON ".1.0" : path, executable, library);
}
