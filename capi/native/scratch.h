/* Runs work on scratch memory of its own, in place of the thread's. Nothing trims that, so work
 * that has run once on it needs no more memory to run again. */
#pragma once

#include "ferrule.h"
#include "workspace.h"

static inline ferrule_status on_scratch(workspace *scratch, ferrule_status work(void *),
                                        void *context) {
  workspace_enter();
  const workspace kept = thread_workspace;
  thread_workspace = *scratch;
  const ferrule_status status = work(context);
  *scratch = thread_workspace;
  thread_workspace = kept;
  workspace_leave();
  return status;
}

static inline void scratch_free(workspace *scratch) { workspace_replace(scratch, &(workspace){0}); }
