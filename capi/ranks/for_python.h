/* Ranks of the host's own MPI, which succeed or fail together. cffi reads this file. None of it is
 * in the ABI.
 *
 * Every collective call of Ferrule starts with a ballot, whose message always has the same size. So
 * a rank that has failed, or that has come with another call, is noticed before any data moves. */
#pragma once

#include <stddef.h>

#include "ferrule.h"

#pragma GCC visibility push(default)

typedef struct {
  int32_t comm; /* a Fortran handle */
  int32_t rank, size;
} ferrule_internal_ranks;

enum { FERRULE_INTERNAL_VOTES = 4, FERRULE_INTERNAL_ALL_RANKS = -1 };

/* It does not communicate. */
ferrule_status ferrule_internal_ranks_open(int32_t comm, ferrule_internal_ranks *self);

/* The ballot. It fails on all ranks if `status` and this thread's message are a failure on one, or
 * if `call`, which says what a rank is doing, differs. Otherwise each of the `votes`, which may be
 * NULL, becomes its maximum. */
ferrule_status ferrule_internal_ranks_agree(ferrule_internal_ranks self, const char *call,
                                            ferrule_status status, int64_t *votes);

/* These move contiguous host memory, in place, once the ranks have agreed. */
ferrule_status ferrule_internal_ranks_reduce(ferrule_internal_ranks self, void *data, int64_t count,
                                             int32_t dtype, const char *operation, int32_t root);
ferrule_status ferrule_internal_ranks_broadcast(ferrule_internal_ranks self, void *data,
                                                int64_t size, int32_t root);
/* Rank 0 gets so many bytes from each rank, at those places in `all`. */
ferrule_status ferrule_internal_ranks_gather(ferrule_internal_ranks self, const void *own,
                                             void *all, const int32_t *sizes,
                                             const int32_t *places);

/* MPI reuses handles, but no other communicator has this number. Once one has been asked for,
 * MPI_Finalize starts with the runtime's entry `comm_finalize`. */
ferrule_status ferrule_internal_ranks_serial(ferrule_internal_ranks self, int64_t *serial);

#pragma GCC visibility pop
