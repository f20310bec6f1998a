/* A model's numbers: its weights, the forms that kernels read, and its state.
 *
 * A form is made from weights by a *packer*, a plan that reads them as slots and keys its results
 * by name. All of a model's plans share each form, by name. A form keeps its address, and is
 * written again when one of its weights is replaced. Some forms hold facts that shaped plans, such
 * as where a weight is zero: if one of those changes, the plans are no longer the model's. */
#pragma once

#include "bundle.h"
#include "native/native.h"
#include "native/workspace.h"

/* How names start. ferrule/_native/format.py has them too. */
#define ASSUMED_MARK '?' /* a form that holds such a fact */
#define DERIVED_MARK '=' /* a weight that only torch can compute from the others */

typedef struct form form;
typedef struct packer packer;
typedef struct slab slab;

/* All zeros is an empty store. */
typedef struct {
  pthread_mutex_t lock; /* for the weights and the forms, which the functions below take */
  native_state weights, state;
  form *forms;
  packer *packers;
  slab *slabs;
  native_state first_weights; /* of those that were replaced while the model had no peer */
  workspace scratch;          /* for packing again, which a trainer does after every update */
  bool has_scratch;           /* enough for all the forms */
} store;

/* Drops the weights and the forms. No plan that uses them may be open. */
void store_forget(store *self);

/* It does nothing if the store has one of that name. */
ferrule_status store_add_weight(store *self, const ferrule_array *weight);

/* Its memory lasts until the store next changes. */
bool store_find_weight(store *self, const char *name, ferrule_array *weight);

/* Whether it has one of that name, in the kind and shape of `like`. */
bool store_has_weight_like(store *self, const char *name, const ferrule_array *like);

/* After the weights that it reads. It is first run when a plan needs one of its forms. */
ferrule_status store_add_packer(store *self, bytes content);

/* Opens a plan on the store's forms and on `state`. Forms that it lacks come from `file`, which may
 * be NULL, or else from their packers. The rest is as for `native_open_in_place`. */
ferrule_status store_open_plan(store *self, bundle *file, native_state *state, bytes content,
                               void *owned, native_plan **plan);

/* The same for a copy of a plan that the compiler has made. */
ferrule_status store_open_copy(store *self, native_state *state, bytes content, native_plan **plan);

/* The values of a form that has been made or has a packer. */
ferrule_status store_read_form(store *self, const char *name, bytes *content);

/* Refuses weights that it lacks, or has in another kind or shape. */
ferrule_status store_check_weights(store *self, const ferrule_array *weights, int32_t count);

/* Makes sure of the scratch memory for `store_replace`. Plans may be running. */
ferrule_status store_reserve_packing(store *self);

/* Takes all of these weights or, if one does not fit, none. No plan may be running. `*holds` says
 * whether the plans are still right, and is false if their forms could not be made. */
ferrule_status store_replace(store *self, const ferrule_array *weights, int32_t count, bool *holds);
