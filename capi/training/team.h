/* The ranks of one trainer, with a communicator of their own. */
#pragma once

#include "progress.h"
#include "ranks/ballot.h"

typedef struct {
  ranks group;
  atomic_int holders;
  double *summary; /* the loss, and for each parameter how many ranks have a gradient */
} team;

/* It is collective, and follows a ballot. `self` is all zeros, and from malloc. */
ferrule_status team_begin(team *self, ranks group);
/* It may be NULL. */
void team_release(team *self);

/* Lets a rank that has released its trainer too early fail the ranks that still wait for it. Only
 * the latest trainers are remembered. */
void team_remember(team *self, ferrule_trainer handle);
ferrule_status team_refuse_stale(ferrule_trainer handle, ferrule_status status);

/* Makes room for `team_sum`, by itself. */
ferrule_status team_reserve(team *self, progress *of);
/* Replaces the fresh gradients and the loss by their sums over the ranks. */
ferrule_status team_sum(team *self, progress *of, double *loss);

/* Gives the other ranks the root's arrays, after a ballot as in `ranks_settle`. */
ferrule_status team_share(team *self, const char *call, ferrule_status status, int32_t root,
                          native_state *arrays);
