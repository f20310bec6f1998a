/* What this folder offers the Python runtime. cffi reads this file. None of it is in the ABI. */
#pragma once

#include <stddef.h>

#include "ferrule.h"

#pragma GCC visibility push(default)

/* ---- A store: see store.h ---- */

/* One that belongs to no model, or NULL. */
void *ferrule_internal_store_new(void);
void ferrule_internal_store_free(void *store);

ferrule_status ferrule_internal_store_add_weight(void *store, const ferrule_array *weight);
ferrule_status ferrule_internal_store_add_packer(void *store, const void *packer, size_t size);
ferrule_status ferrule_internal_store_read_form(void *store, const char *name, const void **data,
                                                size_t *size);

/* ---- A plan on trial, with a state of its own that is at first empty ---- */

/* `store` may be NULL if the plan lists no forms. */
ferrule_status ferrule_internal_plan_open(void *store, const void *bytes, size_t size, void **plan);

/* A slot is named by its array's key. */
ferrule_status ferrule_internal_plan_set_slot(void *plan, const ferrule_array *value);
const ferrule_array *ferrule_internal_plan_slot(void *plan, const char *name);

/* A call with axes in the model's order, on one thread. One that is not covered is an error. */
ferrule_status ferrule_internal_plan_forward(void *plan, const ferrule_array *inputs,
                                             int32_t input_count, const ferrule_array *outputs,
                                             int32_t output_count);

void ferrule_internal_plan_close(void *plan);

/* Sets the calling thread's OpenMP count, and returns the one before. */
int32_t ferrule_internal_plan_swap_threads(int32_t threads);

/* ---- A model and its peer: see model.h ---- */

/* Which calls a refusal of `model_compile` is for. */
enum { FERRULE_INTERNAL_THIS_STATE, FERRULE_INTERNAL_THESE_INPUTS, FERRULE_INTERNAL_ALL_CALLS };

void *ferrule_internal_model_store(void *model);
int64_t ferrule_internal_model_first_draw(void *model);

/* To the program `name`. */
ferrule_status ferrule_internal_model_add_plan(void *model, const char *name, const void *plan,
                                               size_t size);

/* Drops every plan, refusal, form and weight, and uses none from the model's files again. */
void ferrule_internal_model_forget(void *model);

/* The state is packed as in native/state.h. It has no data unless native calls have changed it
 * since it was last here. The caller frees it. */
ferrule_status ferrule_internal_model_lend_state(void *model, void **packed, size_t *size);
ferrule_status ferrule_internal_model_return_state(void *model, const void *packed, size_t size);

/* `*holds` is 0 if the weights have outdated the plans, which are then forgotten. */
void ferrule_internal_model_lend_weights(void *model);
ferrule_status ferrule_internal_model_return_weights(void *model, const ferrule_array *weights,
                                                     int32_t count, int32_t *holds);

/* Gives the weights of a bundle that these keys name new values, as a trainer does. That needs no
 * Python, unless its plans assumed something of the old values. */
ferrule_status ferrule_internal_model_replace_weights(ferrule_model model,
                                                      const ferrule_array *weights, int32_t count);

/* It has grown whenever a model's results may have other kinds for the same inputs. */
const unsigned *ferrule_internal_kind_changes(void);

/* The path of the cache's entry for a key, and the most bytes that the cache may hold. That is 0 if
 * there is no cache. */
int64_t ferrule_internal_cache_entry(const char *key, char *path, size_t room);

/* ---- A call for derivatives: see derivative_call.h ---- */

enum { FERRULE_INTERNAL_GRADIENT, FERRULE_INTERNAL_TANGENT, FERRULE_INTERNAL_JACOBIAN };

/* What one array of a call for derivatives stands for. An index that does not apply is -1. */
typedef struct {
  int32_t input, result;
  /* For a Jacobian: the leading axes that count its rows, and whether the others are merged. */
  int32_t row_axes, is_matrix;
} ferrule_internal_match;

/* Fills in the matches of a call for derivatives, and checks its arrays. `results` has the key,
 * dtype and shape of each of the model's results, in the model's axis order. */
ferrule_status ferrule_internal_match_results(void *call, const ferrule_array *results,
                                              int32_t result_count);

#pragma GCC visibility pop
