/* Ferrule links no MPI, so the few functions and constants that this needs are looked up. */
#include "refusal.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "bridge.h"

/* A pointer in Open MPI and an int in MPICH: either way an argument in one register. */
typedef intptr_t mpi_handle;

typedef struct {
  mpi_handle comm, int64, byte, max;
  void *in_place;
} mpi_constants;

static void *symbol(const char *name) { return dlsym(RTLD_DEFAULT, name); }

static bool is_true(const char *question) {
  int (*ask)(int *) = symbol(question), answer = 0;
  return ask && ask(&answer) == 0 && answer;
}

static bool is_running(void) { return is_true("MPI_Initialized") && !is_true("MPI_Finalized"); }

bool is_main_thread_of_mpi(void) { return is_running() && is_true("MPI_Is_thread_main"); }

static bool find_constants(int32_t comm, mpi_constants *found) {
  if (symbol("ompi_mpi_comm_world")) {
    mpi_handle (*convert)(int) = symbol("MPI_Comm_f2c");
    *found = (mpi_constants){convert(comm), (mpi_handle)symbol("ompi_mpi_int64_t"),
                             (mpi_handle)symbol("ompi_mpi_byte"),
                             (mpi_handle)symbol("ompi_mpi_op_max"), (void *)1};
    return found->comm && found->comm != (mpi_handle)symbol("ompi_mpi_comm_null");
  }
  *found = (mpi_constants){comm, 0x4c00083a, 0x4c00010d, 0x58000001, (void *)-1};
  uint32_t type = (uint32_t)comm >> 26 & 15, storage = (uint32_t)comm >> 30;
  return symbol("MPIR_Dup_fn") && type == 1 && storage != 0;
}

ferrule_status refuse_without_python(int32_t comm, ferrule_status status) {
  mpi_constants mpi;
  if (!is_running() || !find_constants(comm, &mpi)) {
    return status;
  }
  int (*get_rank)(mpi_handle, int *) = symbol("MPI_Comm_rank");
  int (*get_size)(mpi_handle, int *) = symbol("MPI_Comm_size");
  int (*all_reduce)(void *, void *, int, mpi_handle, mpi_handle, mpi_handle) =
      symbol("MPI_Allreduce");
  int (*broadcast)(void *, int, mpi_handle, int, mpi_handle) = symbol("MPI_Bcast");
  int rank, size;
  if (get_rank(mpi.comm, &rank) || get_size(mpi.comm, &size)) return status;
  fail(status, "rank %d: %s", rank, ferrule_error_message());
  int64_t ballot[FERRULE_INTERNAL_BALLOT_SIZE] = {size - rank};
  char *report = calloc(FERRULE_INTERNAL_REPORT_SIZE, 1);
  if (report && !all_reduce(mpi.in_place, ballot, FERRULE_INTERNAL_BALLOT_SIZE, mpi.int64, mpi.max,
                            mpi.comm)) {
    snprintf(report, FERRULE_INTERNAL_REPORT_SIZE, "%c%s", status, ferrule_error_message());
    broadcast(report, FERRULE_INTERNAL_REPORT_SIZE, mpi.byte, size - (int)ballot[0], mpi.comm);
  }
  free(report);
  return status;
}

ferrule_status ferrule_internal_refuse_without_mpi4py(int32_t comm, ferrule_status status,
                                                      const char *message) {
  return refuse_without_python(comm, fail(status, "%s", message));
}
