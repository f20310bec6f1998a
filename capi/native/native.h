/* The native engine, as the rest of the library sees it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "ferrule.h"
#include "state.h"

typedef struct native_plan native_plan;

/* What a model's load options mean for a call. */
typedef struct {
  const char *name; /* of the model, for messages */
  bool reversed;    /* the caller lists axes last to first */
  int32_t threads;  /* for threads_for_call */
} native_settings;

/* The plan does not cover these inputs, though another engine may. Nothing was written. */
enum { NATIVE_NOT_COVERED = -1 };

/* From a region to the tensor executor, which makes it an error. */
enum { NATIVE_BAD_INDEX = -2 };

/* Validates and copies a serialised plan, and picks its kernels. */
ferrule_status native_open(const void *bytes, size_t size, native_plan **plan);

/* The same without a copy, for bytes that are aligned, have the margin of `allocate_with_margin`
 * and outlive the plan. `owned`, which may be NULL, is freed with the plan or on failure. */
ferrule_status native_open_in_place(const void *bytes, size_t size, void *owned,
                                    native_plan **plan);

void native_close(native_plan *plan);

/* The state that the plan's calls read and replace, before any is made. It outlives the plan. */
void native_attach_state(native_plan *plan, native_state *state);
native_state *native_attached_state(const native_plan *plan);

bool native_reads_slot(const native_plan *plan, const char *name);

/* Whether its calls neither use state nor draw noise. */
bool native_is_pure(const native_plan *plan);

/* The name of the kernel set that plans use in this process. */
const char *native_kernel_set(void);

/* ferrule_model_forward on a plan, or NATIVE_NOT_COVERED. The descriptors have not been validated.
 * Several threads may run one plan at once. */
ferrule_status native_forward(const native_plan *plan, const native_settings *settings,
                              const ferrule_array *inputs, int32_t input_count,
                              const ferrule_array *outputs, int32_t output_count);

/* Fails with the reason why the plan does not cover a call: FERRULE_ERROR_SHAPE, _DTYPE, _KEY or
 * _ARGUMENT if an input differs from what the plan takes, else FERRULE_ERROR_ENGINE. It is apart
 * from native_forward so that a call which goes on to another engine formats no message. */
ferrule_status native_explain(const native_plan *plan, const native_settings *settings,
                              const ferrule_array *inputs, int32_t input_count,
                              const ferrule_array *outputs, int32_t output_count);

int32_t native_result_count(const native_plan *plan);

/* Sets the key, dtype, rank and shape of every result for these inputs, or returns
 * NATIVE_NOT_COVERED. Axes are in the model's order, and the keys last as long as the plan. */
ferrule_status native_describe_results(const native_plan *plan, const ferrule_array *inputs,
                                       int32_t input_count, ferrule_array *results);

/* For each input, the key of the model's parameter that it fills, or NULL if the model never looks
 * at it. */
ferrule_status native_name_inputs(const native_plan *plan, const ferrule_array *inputs,
                                  int32_t input_count, const char **keys);
