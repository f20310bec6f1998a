/* Filling a model from its files. */
#pragma once

#include "model.h"

/* Gives the model its plans of `forward`, its facts and its first state. NATIVE_NOT_COVERED if the
 * files are of no use. */
ferrule_status stored_start(model *self);

/* The state that the model was loaded with. It needs the state's turn. */
ferrule_status stored_reset_state(model *self);

/* NATIVE_NOT_COVERED unless they had plans of this program that were not yet in use. This and the
 * next need the model's lock. */
ferrule_status stored_add_plans(model *self, const char *name);

/* All plans of its own bundle, with the packers and the weights, so that the store can replace a
 * weight. */
ferrule_status stored_add_everything(model *self);
