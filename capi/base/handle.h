/* Reference-counted objects, and the table that gives out handles to them. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "ferrule.h"

typedef enum {
  KIND_TENSOR = 1,
  KIND_DICT,
  KIND_MODEL,
  KIND_TRAINER,
  KIND_OPTIMIZER,
  KIND_ORIGIN /* has no handle */
} object_kind;

typedef struct object object;
typedef void (*object_callback)(object *);

/* The first member of every tensor, dict and model. */
struct object {
  atomic_int references;
  object_kind kind;
  object_callback clear; /* frees what the object holds; may be NULL */
  /* Set while Python keeps a counterpart, the peer, under this object's address. It drops that. */
  _Atomic(object_callback) forget;
  /* Readies the object for a call into Python, and gives its threads setting. May be NULL. */
  ferrule_status (*prepare)(object *, int32_t *threads);
};

static inline bool object_has_peer(const void *self) { return ((const object *)self)->forget; }

/* A zeroed object of `size` bytes with one reference, or NULL. */
void *object_new(object_kind kind, size_t size, object_callback clear);
void *object_retain(void *self);
/* Drops a reference. `self` may be NULL. */
void object_release(void *self);

/* Stores a new handle to `self` in `*id`, in place of any live one. Takes over a reference to
 * `self`, also on failure. */
ferrule_status handle_store(void *self, uint64_t *id);

/* Keeps the handle's object alive until handle_leave, even if another thread releases it. Takes no
 * lock. */
ferrule_status handle_enter(uint64_t id, object_kind kind, void *result);
void handle_leave(uint64_t id);

/* Whether no call is between handle_enter and handle_leave on this id. */
bool handle_is_idle(uint64_t id);

/* A new reference to the handle's object. */
ferrule_status handle_retain(uint64_t id, object_kind kind, void *result);

/* Ends the handle and clears `*id`. A null handle is left alone. */
ferrule_status handle_release(uint64_t *id, object_kind kind);
