/* Python.h gives types only: every function is looked up at run time. */
#include <Python.h>

#include "interpreter.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

#include "base/error.h"
#include "bridge.h"
#include "environment.h"

#define PYTHON_FUNCTIONS(X)         \
  X(Py_GetVersion)                  \
  X(Py_IsInitialized)               \
  X(PyPreConfig_InitIsolatedConfig) \
  X(Py_PreInitialize)               \
  X(PyConfig_InitIsolatedConfig)    \
  X(PyConfig_SetBytesString)        \
  X(PyConfig_Clear)                 \
  X(Py_InitializeFromConfig)        \
  X(PyStatus_Exception)             \
  X(PyEval_SaveThread)              \
  X(PyGILState_Ensure)              \
  X(PyGILState_Release)             \
  X(Py_BuildValue)                  \
  X(PyRun_StringFlags)              \
  X(PyDict_GetItemString)           \
  X(PyBytes_AsString)               \
  X(PyErr_Clear)                    \
  X(Py_DecRef)

static struct {
#define DECLARE(name) __typeof__(name) *name;
  PYTHON_FUNCTIONS(DECLARE)
} python;

/* Only what must run before the package can be imported. _boot.py does the rest. */
static const char bootstrap[] =
    "try:\n"
    "    import os, site, sys\n"
    "    if packages and os.fsdecode(packages) not in sys.path:\n"
    /* A --target install: its packages come before the interpreter's own. */
    "        if embedded: sys.path.insert(0, os.fsdecode(packages))\n"
    "        site.addsitedir(os.fsdecode(packages))\n"
    "    from ferrule._boot import start\n"
    "    start(embedded=bool(embedded), version=version.decode())\n"
    "except BaseException as error:\n"
    "    failure = f'{type(error).__name__}: {error}'.encode(errors='replace')\n";

static ferrule_status bind_functions(void *library) {
#define BIND(name)                     \
  python.name = dlsym(library, #name); \
  if (!python.name) return fail(FERRULE_ERROR_RUNTIME, "its library lacks " #name ".");
  PYTHON_FUNCTIONS(BIND)
  const char *version = python.Py_GetVersion();
  if (strncmp(version, FERRULE_PYTHON_VERSION ".", sizeof FERRULE_PYTHON_VERSION) == 0) {
    return FERRULE_OK;
  }
  return fail(FERRULE_ERROR_RUNTIME,
              "the process already holds Python %.*s, but this library was built "
              "for " FERRULE_PYTHON_VERSION ". Install Ferrule under that Python.",
              (int)strcspn(version, " "), version);
}

static ferrule_status initialise(const char *executable) {
  /* Isolated: no PYTHONHOME, no signal handlers, and the host's locale and stdio stay as they are.
   */
  PyPreConfig early;
  python.PyPreConfig_InitIsolatedConfig(&early);
  early.isolated = 0;
  early.utf8_mode = 1;
  PyStatus status = python.Py_PreInitialize(&early);
  if (!python.PyStatus_Exception(status)) {
    PyConfig config;
    python.PyConfig_InitIsolatedConfig(&config);
    config.isolated = 0;
    config.user_site_directory = !getenv("PYTHONNOUSERSITE");
    config.buffered_stdio = 0; /* nothing would flush it at exit */
    status = python.PyConfig_SetBytesString(&config, &config.program_name, executable);
    if (!python.PyStatus_Exception(status)) status = python.Py_InitializeFromConfig(&config);
    python.PyConfig_Clear(&config);
  }
  if (python.PyStatus_Exception(status)) {
    return fail(FERRULE_ERROR_RUNTIME, "%s: %s. Check that it runs.", executable,
                status.err_msg ? status.err_msg : "it exited");
  }
  python.PyEval_SaveThread();
  return FERRULE_OK;
}

static ferrule_status explain_import(const char *failure) {
  if (environment_lacks_memory(failure)) {
    return fail(
        FERRULE_ERROR_MEMORY,
        "there is too little memory to import its packages. Raise the limit, such as `ulimit -v`.");
  }
  return fail(FERRULE_ERROR_RUNTIME, "%s. Run `ferrule doctor` to see what is missing.", failure);
}

static ferrule_status import_runtime(bool embedded) {
  PyGILState_STATE lock = python.PyGILState_Ensure();
  PyObject *globals = python.Py_BuildValue("{sysisy}", "packages", environment_packages(),
                                           "embedded", embedded, "version", ferrule_version());
  PyObject *result =
      globals ? python.PyRun_StringFlags(bootstrap, Py_file_input, globals, globals, NULL) : NULL;
  PyObject *failure = result ? python.PyDict_GetItemString(globals, "failure") : NULL;
  ferrule_status status = FERRULE_OK;
  if (failure || !result) {
    status =
        explain_import(failure ? python.PyBytes_AsString(failure) : "the runtime failed to import");
  }
  python.PyErr_Clear();
  python.Py_DecRef(result);
  python.Py_DecRef(globals);
  python.PyGILState_Release(lock);
  return status;
}

bool interpreter_is_running(void) {
  int (*is_running)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
  return is_running && is_running();
}

static ferrule_status start(void) {
  char executable[PATH_MAX];
  void *library = RTLD_DEFAULT;
  bool embedded = !interpreter_is_running();
  if (embedded) TRY(environment_executable(executable));
  if (!dlsym(library, "Py_IsInitialized")) TRY(environment_open_library(executable, &library));
  TRY(bind_functions(library));
  if (embedded) TRY(initialise(executable));
  return import_runtime(embedded);
}

static ferrule_status start_status;
static char *start_failure;

static void start_once(void) {
  void *saved = ferrule_internal_imports_begin();
  start_status = start();
  ferrule_status ended = ferrule_internal_imports_end(saved);
  if (ended != FERRULE_OK) start_status = ended;
  if (start_status != FERRULE_OK) start_failure = strdup(ferrule_error_message());
}

ferrule_status interpreter_start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_once);
  if (start_status == FERRULE_OK) return FERRULE_OK;
  return fail(start_status, "Python cannot start: %s", start_failure ? start_failure : "");
}
