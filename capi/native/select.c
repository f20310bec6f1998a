/* Picks the kernel set for this process. */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/options.h"
#include "kernels.h"
#include "native.h"
#include "rounding.h"

#if defined(__x86_64__)
#define KERNEL_SETS(X)                                                                 \
  X(avx512, __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && \
                __builtin_cpu_supports("avx512vl"))                                    \
  X(avx2, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))             \
  X(portable, true)
#elif defined(__aarch64__)
#define KERNEL_SETS(X) X(neon, true) X(portable, true)
#else
#define KERNEL_SETS(X) X(portable, true)
#endif

#define DEFINE_SET(name, supported)                                                      \
  extern const kernels kernels_##name##_32, kernels_##name##_64;                         \
  extern const row_kernels rows_##name##_32, rows_##name##_64;                           \
  extern const sweep_kernels sweeps_##name##_32, sweeps_##name##_64;                     \
  extern const tensor_kernels tensors_##name##_32, tensors_##name##_64;                  \
  extern const map_kernels maps_##name##_32, maps_##name##_64;                           \
  extern const field_kernels fields_##name##_32, fields_##name##_64;                     \
  extern const matrix_kernels matrices_##name##_32, matrices_##name##_64;                \
  extern const matrix_kernels abreast_##name##_32, abreast_##name##_64;                  \
  static const kernel_set name##_set = {#name,                                           \
                                        {&kernels_##name##_32, &kernels_##name##_64},    \
                                        {&rows_##name##_32, &rows_##name##_64},          \
                                        {&sweeps_##name##_32, &sweeps_##name##_64},      \
                                        {&tensors_##name##_32, &tensors_##name##_64},    \
                                        {&maps_##name##_32, &maps_##name##_64},          \
                                        {&fields_##name##_32, &fields_##name##_64},      \
                                        {{&matrices_##name##_32, &matrices_##name##_64}, \
                                         {&abreast_##name##_32, &abreast_##name##_64}}};
KERNEL_SETS(DEFINE_SET)

static const kernel_set *chosen;
static char wanted[sizeof(option_word)], available[64];

static void consider(const kernel_set *set) {
  size_t used = strlen(available);
  snprintf(available + used, sizeof available - used, "%s%s", used ? ", " : "", set->name);
  if (!chosen && (!*wanted || strcmp(wanted, set->name) == 0)) chosen = set;
}

#if defined(HAS_BFLOAT16)
/* On a CPU with bfloat16, the set in which steps that may round their factors do so. */
static const kernel_set *with_rounding(const kernel_set *plain) {
  extern const rounding_kernels rounding_avx512;
  static row_kernels rows;
  static tensor_kernels tensors;
  static kernel_set set;
  if (plain != &avx512_set || !__builtin_cpu_supports("avx512bf16") ||
      !__builtin_cpu_supports("avx512bw"))
    return plain;
  set = *plain, rows = *plain->rows[0], tensors = *plain->tensors[0];
  rows.on_rows[STEP_ROUNDED] = rounding_avx512.dense_on_rows;
  rows.on_block[STEP_ROUNDED] = rounding_avx512.dense_on_block;
  tensors.rounded_contract = rounding_avx512.contract;
  tensors.rounded_conv = rounding_avx512.conv;
  set.rows[0] = &rows, set.tensors[0] = &tensors;
  return &set;
}
#endif

static void choose(void) {
  strcpy(wanted, word_from_environment("FERRULE_KERNELS").text);
#define CONSIDER(name, supported) \
  if (supported) consider(&name##_set);
  KERNEL_SETS(CONSIDER)
#if defined(HAS_BFLOAT16)
  chosen = with_rounding(chosen);
#endif
}

static const kernel_set *chosen_set(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, choose);
  return chosen;
}

ferrule_status kernels_select(const kernel_set **set) {
  *set = chosen_set();
  if (*set) return FERRULE_OK;
  return fail(FERRULE_ERROR_ENGINE,
              "FERRULE_KERNELS is \"%s\", but the kernel sets that this CPU runs are: %s. Name one "
              "of those, or unset it.",
              wanted, available);
}

const char *native_kernel_set(void) {
  const kernel_set *set = chosen_set();
  return set ? set->name : "none";
}
