/* A trainer. Its progress is here while it learns natively. For a call that only torch can make,
 * its peer in Python borrows that, and keeps it until a native call needs it back. */
#pragma once

#include "gradients.h"
#include "team.h"

typedef struct {
  object base;
  model *subject; /* a reference of its own, so that it outlives the model's handle */
  team *ranks;    /* NULL unless there are several */

  pthread_mutex_t lock;  /* for the rest, which the functions below leave to their callers */
  progress own;          /* only its settings count if it has no parameters */
  ferrule_model adopted; /* a handle of its own, once the model's has been released */
  bool is_lent;
  char *reason; /* why the last call ran on torch, or the first will; or NULL */

  /* On several ranks. */
  enum { UNDECIDED, APART, JOINED } batches; /* whether rank 0 must differentiate them all */
  bool peer_has_unshared; /* gradients of this rank, which only a collective call takes from it */
} trainer;

/* The caller releases `*result`, also on failure. It does not communicate. */
ferrule_status trainer_new(ferrule_model handle, const ferrule_setting *settings, int32_t count,
                           trainer **result);

/* Follows that, which gave `status`. If `comm` is not NULL, its ranks do so together. */
ferrule_status trainer_begin(trainer *self, const int32_t *comm, ferrule_status status);

/* Before a call on the peer. */
ferrule_status trainer_lend(trainer *self, ferrule_trainer handle);

/* The same before one that all ranks make together. */
ferrule_status trainer_lend_together(trainer *self, ferrule_trainer handle, const char *call);

/* After the peer has changed the settings, or before a native call. */
ferrule_status trainer_take_back(trainer *self, ferrule_trainer handle);

/* NATIVE_NOT_COVERED means that the call is for the peer, be it only to say what is wrong. Apart
 * from `backward` they are collective, and all ranks get one answer. */
ferrule_status trainer_step(trainer *self, ferrule_trainer handle, batch given, double *loss);
ferrule_status trainer_backward(trainer *self, ferrule_trainer handle, array_list inputs,
                                array_list weights, array_list gradients);
ferrule_status trainer_update(trainer *self, ferrule_trainer handle);
ferrule_status trainer_save(trainer *self, ferrule_trainer handle, const char *path);
ferrule_status trainer_export(trainer *self, const char *path);
ferrule_status trainer_restore(trainer *self, const char *path);
