#include "openmp.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

static openmp_runtime runtime;
static atomic_bool found;
static pthread_mutex_t search_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t first_search = PTHREAD_ONCE_INIT;

static bool bind(void *library) {
  runtime.in_parallel = dlsym(library, "omp_in_parallel");
  runtime.get_max_threads = dlsym(library, "omp_get_max_threads");
  runtime.set_num_threads = dlsym(library, "omp_set_num_threads");
  /* What torch itself calls. LLVM's and Intel's runtimes provide it too. */
  runtime.parallel = dlsym(library, "GOMP_parallel");
  return runtime.in_parallel && runtime.get_max_threads && runtime.set_num_threads;
}

void openmp_search(void) {
  pthread_mutex_lock(&search_lock);
  if (!found) found = bind(RTLD_DEFAULT);
  if (!found) {
    /* A host that was itself opened with RTLD_LOCAL keeps its runtime out of the global scope. */
    void *library = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
    found = library && bind(library);
  }
  pthread_mutex_unlock(&search_lock);
}

const openmp_runtime *openmp_current(void) {
  pthread_once(&first_search, openmp_search);
  return found ? &runtime : NULL;
}
