/* What baseline_caller.f90 calls. Each baseline is one file that defines these. A failure ends the
 * process. */
#ifndef BASELINE_H
#define BASELINE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct baseline baseline;

baseline *baseline_open(const char *path, int32_t threads, int32_t is_potential);

/* Wraps a row-major array for all later calls. `dtype` is "float32", "float64" or "int64". */
void baseline_bind(baseline *self, int32_t is_output, int32_t index, const char *key, void *data,
                   const char *dtype, int32_t rank, const int64_t *shape);

void baseline_call(baseline *self);

#ifdef __cplusplus
}
#endif

#endif
