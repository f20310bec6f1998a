/* What other calls need of a communicator. All of its ranks must make these calls. */
#pragma once

#include "base/bytes.h"
#include "ferrule.h"

/* ferrule_comm_agree for the status and message of a call on this thread. */
ferrule_status comm_share_status(int32_t comm, ferrule_status status);

/* Returns `status`, that of a collective call into Python. If Python did not start, this first
 * tells the other ranks so. */
ferrule_status comm_unless_unheard(int32_t comm, ferrule_status status);

/* The bytes of the file that rank 0 names, which only it opens. The caller frees the data.
 * There is none if rank 0 names Python code, which each rank imports, or if memory ran out. */
ferrule_status comm_read_file(int32_t comm, const char *path, bytes *content);
