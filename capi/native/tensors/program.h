/* The tensor executor, as the rest of the engine sees it. */
#pragma once

#include "tensor_call.h"

/* How values may make a stage fail. If FAILS_EARLY, only checks and indices can, outside any scan,
 * and the steps that they need are cheap and have the last bit in their need. */
enum failing { NEVER_FAILS, FAILS_ANYWHERE, FAILS_EARLY };

/* `*program` is left NULL if the record is corrupt. The caller frees it. */
ferrule_status tensors_open(const int64_t *words, int64_t count, const bytes *forms,
                            int64_t form_count, const kernel_set *kernels,
                            tensor_program **program);

/* The bytes that `sizes` needs. */
size_t tensors_sizes_bytes(const tensor_program *program);

typedef enum {
  FIT_EXACT,
  FIT_WRONG_SHAPE, /* of the input `misfit_port` */
  FIT_UNMET,       /* a condition, or the state */
  FIT_FAILED       /* measuring a size failed, with a message */
} tensor_fit;

/* The inputs have the ranks of their ports, and dtypes that convert to theirs. */
tensor_fit tensors_match(tensor_call *call);

/* In the model's axis order. `port` counts from the first input. */
void tensors_port_shape(const tensor_call *call, int64_t port, int64_t *shape);

/* Whether tensors_run will write outputs before it has read all inputs and passed all checks. */
bool tensors_write_early(const tensor_call *call);

/* Unless it writes early, a call that fails changes neither the outputs nor the state. */
ferrule_status tensors_run(const tensor_call *call);

/* Updates the state after a run that wrote early, once nothing else can fail. */
ferrule_status tensors_finish(const tensor_call *call);
