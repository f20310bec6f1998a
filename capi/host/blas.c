/* Keeps torch, and any other library that Python loads, on the BLAS that it was built with.
 *
 * The loader binds a name to its first definition in the process, which is the host's. Torch then
 * calls a dgemm_ with 64-bit integers, or a zdotc_ that returns its result in another way, and
 * crashes or is wrong. RTLD_DEEPBIND would cure that, but would also cut torch off from the host's
 * malloc, OpenMP runtime and C++ streams. So only references into BLAS and LAPACK are bound anew.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "for_python.h"
#include "libraries.h"

/* One of each interface, by which a library that implements it is known. */
static const char *const landmarks[] = {"dgemm_",         "dgemm_64_", "cblas_dgemm",
                                        "cblas_dgemm64_", "dgetrf_",   "mkl_blas_dgemm"};
enum { LANDMARKS = sizeof landmarks / sizeof *landmarks };

/* What a library finds among itself and its dependencies. */
typedef struct {
  const library *self;
  void *handle;
  library providers[LANDMARKS];
  int provider_count;
} scope;

/* So many libraries were there before Python's first import. */
static size_t host_libraries;

/* Among Python's own libraries, such as the layers of MKL, one may be meant to override another. */
static bool is_the_hosts(const void *address) {
  library owner;
  return library_holding(address, &owner) && owner.position < host_libraries;
}

static bool is_provided(const scope *own, const void *address) {
  for (int index = 0; index < own->provider_count; index++) {
    if (library_holds(&own->providers[index], address)) return true;
  }
  return false;
}

static void *choose_own(const char *name, void *current, void *data) {
  const scope *own = data;
  if (!current || library_holds(own->self, current)) return current;
  /* Torch is a provider itself, and C++ needs one definition of each name in the process. */
  if (strncmp(name, "_Z", 2) == 0) return current;
  void *wanted = dlsym(own->handle, name);
  if (wanted == current || !is_provided(own, wanted)) return current;
  return current == dlsym(RTLD_DEFAULT, name) && is_the_hosts(current) ? wanted : current;
}

/* Even a constructor can be the host's: of two OpenBLASes, the second is never initialised.
 * Gives 0 or an errno. */
static int rebind_and_construct(scope *own) {
  size_t count;
  const library_constructor *now = library_constructors(own->self, &count);
  library_constructor *before = malloc(count * sizeof *now + 1);
  if (!before) return ENOMEM;
  memcpy(before, now, count * sizeof *now);
  int error = library_rebind(own->self, choose_own, own) ? 0 : errno;
  for (size_t index = 0; index < count && !error; index++) {
    if (now[index] != before[index]) now[index]();
  }
  free(before);
  return error;
}

static int rebind(const library *self) {
  scope own = {.self = self, .handle = dlopen(self->path, RTLD_LAZY | RTLD_NOLOAD)};
  if (!own.handle) return 0; /* unloaded since, or in a namespace that the host's names miss */
  for (int index = 0; index < LANDMARKS; index++) {
    void *landmark = dlsym(own.handle, landmarks[index]);
    own.provider_count += library_holding(landmark, &own.providers[own.provider_count]);
  }
  int error = own.provider_count > 0 ? rebind_and_construct(&own) : 0;
  dlclose(own.handle);
  return error;
}

/* The libraries before `settled` are the host's, or done. */
static _Thread_local size_t settled;
static _Thread_local int depth;

void ferrule_internal_blas_begin(void) {
  if (depth++ > 0) return;
  settled = library_count();
  if (host_libraries == 0) host_libraries = settled; /* in Python's start, which runs alone */
}

ferrule_status ferrule_internal_blas_setting(int32_t *is_on) {
  const char *setting = getenv("FERRULE_REBIND_BLAS");
  *is_on = !setting || strcmp(setting, "0") != 0;
  if (!*is_on || !setting || !*setting || strcmp(setting, "1") == 0) return FERRULE_OK;
  return fail(FERRULE_ERROR_ARGUMENT, "FERRULE_REBIND_BLAS is \"%s\". Set it to 0 or 1.", setting);
}

/* A failure lasts, since the library stays loaded with the wrong routines. */
static ferrule_status rebind_new_libraries(void) {
  static int error;
  static char *culprit;
  for (library next; !error && library_at(settled, &next); settled++) {
    error = rebind(&next);
    if (error) culprit = strdup(next.path);
  }
  dlerror(); /* the names that were not found are no news for the host */
  if (!error) return FERRULE_OK;
  return fail(FERRULE_ERROR_RUNTIME,
              "%s would call this program's BLAS in place of its own, and cannot be bound anew "
              "(%s). Link the program's BLAS statically and do not export it, or, if the two take "
              "the same arguments, set FERRULE_REBIND_BLAS=0.",
              culprit ? culprit : "A library of Python's", strerror(error));
}

ferrule_status ferrule_internal_blas_end(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  int32_t is_on;
  ferrule_status status = ferrule_internal_blas_setting(&is_on);
  pthread_mutex_lock(&lock);
  if (status == FERRULE_OK && is_on) status = rebind_new_libraries();
  pthread_mutex_unlock(&lock);
  depth--;
  return status;
}
