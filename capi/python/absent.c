/* Stands in for interpreter.c in the libraries that are built without Python. */
#include "base/error.h"
#include "interpreter.h"

bool interpreter_is_running(void) { return false; }

ferrule_status interpreter_start(void) {
  return fail(FERRULE_ERROR_RUNTIME,
              "This needs Python, but the program is linked with a Ferrule that runs bundles only. "
              "Load a bundle that `ferrule compile` made for these inputs, or link with the "
              "shared library of a Ferrule that pip installed.");
}
