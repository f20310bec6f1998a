/* Tensor objects. They need no Python until torch first sees them. */
#pragma once

#include "base/handle.h"

typedef struct {
  object base;
  ferrule_array array;   /* never changes */
  _Atomic(void *) owned; /* the memory under `array`, until a peer takes it over */
  void (*release_owned)(void *);
  bool requires_grad; /* the caller wants gradients */
  bool is_read_only;  /* DLPack said so, of it or of the tensor that it is a view of */
  object *model;      /* a reference to the model whose parameter it is, or NULL */

  /* Its part in a graph until it has a peer: see origins.h. */
  object *origin;   /* the call on a plan that gave it, or NULL */
  int32_t place;    /* among that call's results */
  bool is_spent;    /* backward has passed, and did not retain the graph */
  object *gradient; /* a tensor with the sum so far, or NULL */
} tensor;

/* A new tensor with contiguous, uninitialised memory of the dtype and shape of `like`. */
ferrule_status tensor_allocate(const ferrule_array *like, tensor **result);

/* A new tensor over the caller's memory, after the checks of ferrule_tensor_borrow. */
ferrule_status tensor_alias(const ferrule_array *array, bool requires_grad, tensor **result);

/* An error if Ferrule may not write to its memory. */
ferrule_status tensor_check_writable(const tensor *self);

/* The same for the tensor behind a handle, and for all of a list. */
ferrule_status tensors_check_writable(const ferrule_tensor *handles, int32_t count);

/* For a tensor that has new values: it has no origin and no gradient any more. */
void tensor_leave_graph(tensor *self);
