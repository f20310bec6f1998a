/* Keeps torch, and any other library that Python loads, on the BLAS that it was built with.
 *
 * The loader binds a name to its first definition in the process, which is the host's. Torch then
 * calls a dgemm_ with 64-bit integers, or a zdotc_ that returns its result in another way, and
 * crashes or is wrong. RTLD_DEEPBIND would cure that, but would also cut torch off from the host's
 * malloc, OpenMP runtime and C++ streams. So only references into BLAS and LAPACK are bound anew.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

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

/* Even a constructor can be the host's: of two OpenBLASes, the second is never initialised. */
static void rebind_and_construct(scope *own) {
  size_t count;
  const library_constructor *now = library_constructors(own->self, &count);
  library_constructor *before = malloc(count * sizeof *now + 1);
  if (!before) return;
  memcpy(before, now, count * sizeof *now);
  library_rebind(own->self, choose_own, own);
  for (size_t index = 0; index < count; index++) {
    if (now[index] != before[index]) now[index]();
  }
  free(before);
}

static void rebind(const library *self) {
  scope own = {.self = self, .handle = dlopen(self->path, RTLD_LAZY | RTLD_NOLOAD)};
  if (!own.handle) return;
  for (int index = 0; index < LANDMARKS; index++) {
    void *landmark = dlsym(own.handle, landmarks[index]);
    own.provider_count += library_holding(landmark, &own.providers[own.provider_count]);
  }
  if (own.provider_count > 0) rebind_and_construct(&own);
  dlclose(own.handle);
}

/* The libraries before `settled` are the host's, or done. */
static _Thread_local size_t settled;
static _Thread_local int depth;

void ferrule_internal_blas_begin(void) {
  if (depth++ > 0) return;
  settled = library_count();
  if (host_libraries == 0) host_libraries = settled; /* in Python's start, which runs alone */
}

void ferrule_internal_blas_end(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  for (library next; library_at(settled, &next); settled++) rebind(&next);
  pthread_mutex_unlock(&lock);
  dlerror(); /* the names that were not found are no news for the host */
  depth--;
}
