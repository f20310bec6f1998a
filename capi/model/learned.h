/* Weights that a model has learned with no peer, and the way back to its first ones. */
#pragma once

#include "model.h"

/* After this, `model_learn` has the memory for such weights. It changes no value. The caller
 * is not inside the handle. */
ferrule_status learned_reserve(model *self, const ferrule_array *weights, int32_t count);

/* Adds them to the entries of a state file. The caller has the `attach_lock`. */
ferrule_status learned_write(const model *self, native_state *saved);

/* Gives the model the weights among such entries, and the first values of all others.
 * NATIVE_NOT_COVERED if only the peer can do that. */
ferrule_status learned_restore(model *self, const native_state *saved);

/* For a model whose peer has just gone back to the first weights. */
ferrule_status learned_give_to_peer(model *self, const native_state *saved);

/* The weight's name if that is the key of such an entry, or else NULL. */
const char *learned_name(const char *key);
