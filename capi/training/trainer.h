/* A trainer. Its progress is here while it learns natively. For a call that only torch can make,
 * its peer in Python borrows that, and keeps it until a native call needs it back. */
#pragma once

#include "gradients.h"

typedef struct {
  object base;
  model *subject; /* a reference of its own, so that it outlives the model's handle */
  bool has_ranks;

  pthread_mutex_t lock;  /* for the rest, which the functions below leave to their callers */
  progress own;          /* only its settings count if it has no parameters */
  ferrule_model adopted; /* a handle of its own, once the model's has been released */
  bool is_lent;
  char *reason; /* why the last call ran on torch, or the first will; or NULL */
} trainer;

/* The caller releases `*result`, also on failure. It makes no call on `comm`. */
ferrule_status trainer_new(ferrule_model handle, const ferrule_setting *settings, int32_t count,
                           const int32_t *comm, trainer **result);

/* Makes sure that there is a peer. With `comm`, all its ranks do so together. */
ferrule_status trainer_attach_peer(trainer *self, const int32_t *comm);

/* Before a call on the peer. */
ferrule_status trainer_lend(trainer *self, ferrule_trainer handle);

/* After the peer has changed the settings, or before a native call. */
ferrule_status trainer_take_back(trainer *self, ferrule_trainer handle);

/* NATIVE_NOT_COVERED means that the call is for the peer, be it only to say what is wrong. */
ferrule_status trainer_step(trainer *self, ferrule_trainer handle, batch given, double *loss);
ferrule_status trainer_backward(trainer *self, ferrule_trainer handle, array_list inputs,
                                array_list weights, array_list gradients);
ferrule_status trainer_update(trainer *self);

/* Whether there is nothing to save but `own` and the parameters. */
bool trainer_is_alone(const trainer *self);
