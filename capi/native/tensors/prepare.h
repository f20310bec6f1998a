/* Turns a step, whose views lie within their buffers, into a job. */
#pragma once

#include "draft.h"

/* False if the step could touch anything outside its views. Scans are left to the binder. */
bool prepare_step(step_draft *draft);
