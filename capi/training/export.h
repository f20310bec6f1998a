/* Exports a model that has learned with no peer, as its own bundle with the new weights.
 *
 * The blob "ferrule.places" is packed as in native/state.h. It has the offset of each weight in the
 * original file as "weight/NAME". That file is a zip archive: "member/NUMBER" has the start and
 * size of each member with weights, and the two offsets of its checksum. */
#pragma once

#include "model/model.h"

/* NATIVE_NOT_COVERED leaves it to the runtime. */
ferrule_status export_bundle(model *subject, const char *path);
