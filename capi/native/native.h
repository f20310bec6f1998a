/* The native engine, as the rest of the library sees it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "ferrule.h"
#include "format.h"
#include "halo.h"
#include "state.h"

/* What one request, such as `forward`, does for one signature of inputs. A *program* is a list of
 * them for one request, and is known by its `first`. */
typedef struct native_plan native_plan;

/* What a model's load options mean for a call. */
typedef struct {
  const char *name;  /* of the model, for messages */
  bool reversed;     /* the caller lists axes last to first */
  bool must_be_pure; /* refuse a plan that uses state or draws noise */
  int32_t threads;   /* for threads_for_call */
  halo_call *halo;   /* NULL unless the call is split */
  /* The caller's own inputs, where stand_ins.h has widened some of them. */
  const ferrule_array *given_inputs;
} native_settings;

enum {
  NATIVE_NOT_COVERED = -1,  /* no plan takes these inputs, and nothing was written */
  NATIVE_BAD_INDEX = -2,    /* from a region to the tensor executor, which makes it an error */
  NATIVE_STATE_IS_LENT = -3 /* try again once the state is back; nothing was written */
};

/* What a plan refers to, all of which outlives it. */
typedef struct {
  native_state *state;
  /* Gives each form its memory. It may be NULL for a plan that lists none. */
  ferrule_status (*find_forms)(void *context, const plan_form *forms, size_t count, bytes *found);
  void *context;
} native_links;

/* Validates and copies a serialised plan, and picks its kernels. */
ferrule_status native_open(bytes content, const native_links *links, native_plan **plan);

/* The same without a copy, for bytes that are aligned, have the margin of `allocate_with_margin`
 * and outlive the plan. `owned`, which may be NULL, is freed with the plan or on failure. */
ferrule_status native_open_in_place(bytes content, void *owned, const native_links *links,
                                    native_plan **plan);

/* The least that any plan of a program computes in on this CPU, as the option `precision` names it.
 */
const char *native_precision(const native_plan *first);

/* Calls may be running meanwhile, but only one thread may append. */
void native_append(native_plan *first, native_plan *plan);

/* A whole program. It may be NULL. */
void native_close(native_plan *first);

bool native_reads_slot(const native_plan *plan, const char *name);

/* Whether its calls neither use state nor draw noise. */
bool native_is_pure(const native_plan *plan);

/* The name of the kernel set that plans use in this process. */
const char *native_kernel_set(void);

/* ferrule_model_forward on the plan that takes the inputs. The descriptors have not been validated.
 * Several threads may run one plan at once. */
ferrule_status native_forward(const native_plan *first, const native_settings *settings,
                              const ferrule_array *inputs, int32_t input_count,
                              const ferrule_array *outputs, int32_t output_count);

/* Fails with the reason why no plan takes a call: FERRULE_ERROR_SHAPE, _DTYPE, _KEY or _ARGUMENT if
 * an input differs from what the nearest takes, else FERRULE_ERROR_ENGINE; or gives
 * NATIVE_NOT_COVERED if the plans do not show why. It is apart from native_forward so that a call
 * which goes on to another engine formats no message. */
ferrule_status native_explain(const native_plan *first, const native_settings *settings,
                              const ferrule_array *inputs, int32_t input_count,
                              const ferrule_array *outputs, int32_t output_count);

/* What a program would do with some inputs. Its keys last as long as the plan. */
typedef struct {
  const native_plan *plan; /* that takes them */
  /* The key, dtype and shape of each, in the model's axis order. The caller frees them. */
  ferrule_array *results;
  int32_t result_count;
  /* For each input, the model's key for it, or NULL if it is not read. They go with `results`. */
  const char **input_keys;
} native_description;

ferrule_status native_describe(const native_plan *first, const native_settings *settings,
                               const ferrule_array *inputs, int32_t input_count,
                               native_description *found);
