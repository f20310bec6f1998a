/* What C asks of the host's MPI. Above all, it lets a rank on which Python or mpi4py does not start
 * tell the other ranks so. */
#pragma once

#include <stdbool.h>

#include "ferrule.h"

/* Takes this rank's part in `Communicator.agree`, as a rank that has failed with `status` and this
 * thread's message, and returns `status`. It does nothing unless the process runs Open MPI or a
 * library with MPICH's ABI, and `comm` is one of its communicators. */
ferrule_status refuse_without_python(int32_t comm, ferrule_status status);

/* Whether MPI is running, and this thread started it. */
bool is_main_thread_of_mpi(void);
