/* Lets the Python runtime try a plan before it is used. Not part of the public interface. */
#pragma once

#include "ferrule.h"

#pragma GCC visibility push(default)

ferrule_status ferrule_internal_plan_open(const void *bytes, int64_t size, void **plan);

/* The plan has a state of its own, at first empty. A slot is named by its array's key. */
ferrule_status ferrule_internal_plan_set_slot(void *plan, const ferrule_array *value);
const ferrule_array *ferrule_internal_plan_slot(void *plan, const char *name);

/* A call with axes in the model's order, on one thread. One that is not covered is an error. */
ferrule_status ferrule_internal_plan_forward(void *plan, const ferrule_array *inputs,
                                             int32_t input_count, const ferrule_array *outputs,
                                             int32_t output_count);

void ferrule_internal_plan_close(void *plan);

/* Sets the calling thread's OpenMP count, and returns the one before. */
int32_t ferrule_internal_plan_swap_threads(int32_t threads);

#pragma GCC visibility pop
