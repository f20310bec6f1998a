/* What ranks do together, so that all succeed or all fail. for_python.h has the ballot itself. */
#pragma once

#include "base/bytes.h"
#include "mpi.h"

/* A ballot on `status`, in which NATIVE_NOT_COVERED on one rank becomes the answer on all. */
ferrule_status ranks_settle(ranks self, const char *call, ferrule_status status);

/* The same and then, on success, the other ranks get rank 0's `*content`, if it has data. Each rank
 * frees the data, also on failure. */
ferrule_status ranks_share(ranks self, const char *call, ferrule_status status, bytes *content);

/* For a runtime call that starts with a ballot: takes this rank's part if Python did not start. */
ferrule_status ranks_unless_unheard(ranks self, ferrule_status status);

/* Makes a status and a message that the host reports for this rank the thread's own. */
ferrule_status failure_of_host(ferrule_status status, const char *message);
