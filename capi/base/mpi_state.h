/* What can be asked of the host's MPI without binding it. */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>

static inline bool mpi_says(void *library, const char *question) {
  int (*ask)(int *) = dlsym(library, question), answer = 0;
  return ask && ask(&answer) == 0 && answer;
}

/* Whether MPI is running, and this thread started it. */
static inline bool is_main_thread_of_mpi(void) {
  return mpi_says(RTLD_DEFAULT, "MPI_Initialized") && !mpi_says(RTLD_DEFAULT, "MPI_Finalized") &&
         mpi_says(RTLD_DEFAULT, "MPI_Is_thread_main");
}
