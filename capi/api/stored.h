/* A model that starts from a bundle, or from an entry of the cache, with no Python. */
#pragma once

#include "model.h"

/* The bundle that the file is or, if `may_be_cached`, its entry in the cache and then also its
 * content, which the caller frees. For any other file it succeeds and sets neither. */
ferrule_status stored_open(const char *path, bool may_be_cached, bundle **found, bytes *original);

/* Gives the model its bundle's plan, facts and first state. NATIVE_NOT_COVERED if it has no bundle,
 * or if that came from the cache and was of no use: it is then closed. */
ferrule_status stored_start(model *self);

/* The state that the model was loaded with. It needs the state's turn. */
ferrule_status stored_reset_state(model *self);

/* NATIVE_NOT_COVERED unless the bundle has such a plan, and it is still the model's and not yet in
 * use. */
ferrule_status stored_add_derivative(model *self, const char *name);
