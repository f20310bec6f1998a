/* The limit: nothing but multiply-adds in registers, at the widest vectors that this CPU has.
 * A call writes to its output how many it did, in that output's precision. */
#include <stdlib.h>
#include <string.h>

#include "baseline.h"

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, CHAINS = 24 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32, CHAINS = 12 };
#else
enum { VECTOR_BYTES = 16, CHAINS = 24 };
#endif
enum { ROUNDS = 1 << 14 };

struct baseline {
  void *count;
  int is_double;
};

/* Volatile, so that the compiler can neither work the chains out nor drop them. */
static volatile double scale = 0.999, offset = 0.001, sink;

/* clang-format off */
#define DEFINE_SPIN(real)                                                     \
  static real spin_##real(void) {                                             \
    typedef real vector __attribute__((vector_size(VECTOR_BYTES)));           \
    vector a = (vector){0} + (real)scale, b = (vector){0} + (real)offset;     \
    vector chains[CHAINS];                                                    \
    _Pragma("GCC unroll 24")                                                  \
    for (int i = 0; i < CHAINS; i++) chains[i] = b * (real)(i + 1);           \
    for (int round = 0; round < ROUNDS; round++) {                            \
      _Pragma("GCC unroll 24")                                                \
      for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * a + b;         \
    }                                                                         \
    _Pragma("GCC unroll 24")                                                  \
    for (int i = 0; i < CHAINS; i++) a += chains[i];                          \
    for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(real); lane++) sink = a[lane]; \
    return (real)ROUNDS * CHAINS * (VECTOR_BYTES / sizeof(real));             \
  }
DEFINE_SPIN(float)
DEFINE_SPIN(double)
/* clang-format on */

baseline *baseline_open(const char *path, int32_t threads, int32_t is_potential) {
  (void)path, (void)threads, (void)is_potential;
  return calloc(1, sizeof(baseline));
}

void baseline_bind(baseline *self, int32_t is_output, int32_t index, const char *key, void *data,
                   const char *dtype, int32_t rank, const int64_t *shape) {
  (void)is_output, (void)index, (void)key, (void)rank, (void)shape;
  self->count = data;
  self->is_double = strcmp(dtype, "float64") == 0;
}

void baseline_call(baseline *self) {
  if (self->is_double)
    *(double *)self->count = spin_double();
  else
    *(float *)self->count = spin_float();
}
