/* What ranks do together, so that all succeed or all fail. for_python.h has the ballot itself. */
#pragma once

#include "base/bytes.h"
#include "mpi.h"

/* A ballot on `status`, in which NATIVE_NOT_COVERED on one rank becomes the answer on all. */
ferrule_status ranks_settle(ranks self, const char *call, ferrule_status status);

/* The same, after which `*vote` is its maximum. */
ferrule_status ranks_vote(ranks self, const char *call, ferrule_status status, int64_t *vote);

/* The same and then, on success, the other ranks get the root's `*content`, if it has data. Each
 * rank frees the data, also on failure. */
ferrule_status ranks_share(ranks self, const char *call, ferrule_status status, int32_t root,
                           bytes *content);

/* The same and then, on success, rank 0 is shown each rank's `own` in turn. Only it learns whether
 * `take` has failed. NATIVE_NOT_COVERED if they are too large for one message. */
ferrule_status ranks_collect(ranks self, const char *call, ferrule_status status, bytes own,
                             ferrule_status take(void *, bytes), void *context);

/* For a runtime call that starts with a ballot: takes this rank's part if Python did not start. */
ferrule_status ranks_unless_unheard(ranks self, ferrule_status status);

/* Makes a status and a message that the host reports for this rank the thread's own. */
ferrule_status failure_of_host(ferrule_status status, const char *message);
