/* Stands in for the dynamic loader in the static library, where glibc's would need shared objects.
 * These names are local to that library. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/mpi_names.h"

#define MPI_NAMES(X) MPI_FUNCTIONS(X) NAMES_IN_OPEN_MPI(X) NAMES_IN_MPICH(X)

/* All that Ferrule looks for in its host. Each is NULL unless the program has it. */
__attribute__((weak)) extern int omp_in_parallel(void), omp_get_max_threads(void);
__attribute__((weak)) extern void omp_set_num_threads(int);
#define DECLARE(symbol) __attribute__((weak)) extern char symbol[];
MPI_NAMES(DECLARE)

/* A program that is threaded by directives alone links omp_in_parallel but not the other two. Then
 * nothing but the environment can have set its thread count. */
static int threads_from_start(void) {
  const char *text = getenv("OMP_NUM_THREADS");
  return text ? atoi(text) : 0;
}

static void keep_threads(int count) { (void)count; }

void *dlsym(void *library, const char *name) {
  (void)library;
#define LOOK_UP(symbol) \
  if (!strcmp(name, #symbol)) return symbol;
  MPI_NAMES(LOOK_UP)
  if (!strcmp(name, "omp_in_parallel")) return omp_in_parallel;
  if (!strcmp(name, "omp_get_max_threads")) {
    return omp_get_max_threads ? omp_get_max_threads : threads_from_start;
  }
  if (!strcmp(name, "omp_set_num_threads")) {
    return omp_set_num_threads ? omp_set_num_threads : keep_threads;
  }
  return NULL;
}

void *dlopen(const char *path, int flags) {
  (void)path, (void)flags;
  return NULL;
}

int dlclose(void *library) {
  (void)library;
  return 0;
}

char *dlerror(void) { return NULL; }
