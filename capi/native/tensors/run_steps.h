/* Runs bound steps. */
#pragma once

#include "halo.h"
#include "stage.h"

typedef struct {
  const stage *stage;
  uint64_t wanted;   /* a bit for each result, as in a step's `need` */
  int32_t threads;   /* that a step may use */
  uint64_t screened; /* results whose gathers and scatters only have their indices tested */
  bool skips_checks;
  halo_call *halo;
  char *scratch;
  size_t scratch_bytes;
  const char *failure;  /* the text of the step that failed */
  bool is_failed_check; /* that step is a check */
} step_runner;

/* Reserves this thread's memory for the bound stage, and points it there. False if there is none.
 */
bool runner_prepare(step_runner *runner, bound_stage *bound);

/* FERRULE_ERROR_MODEL comes with `failure` and no message. */
ferrule_status run_steps(step_runner *runner, const bound_step *step, const bound_step *end);

/* Copies between views of one shape. */
void run_move(const step_runner *runner, const view *to, const view *from, bool plain_nans);
