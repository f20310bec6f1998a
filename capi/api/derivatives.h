/* Derivatives, for the other calls of this folder. */
#pragma once

#include "model/derivative_call.h"
#include "model/dispatch.h"

/* The whole of a call for derivatives, between begin and end. */
ferrule_status model_differentiate(model_call *outer, derivative_call *call);
