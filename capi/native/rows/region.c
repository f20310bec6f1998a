/* No plan has a region yet. */
#include "region.h"

bool region_is_valid(const char *record, size_t size, const char *data, size_t data_bytes) {
  (void)record, (void)size, (void)data, (void)data_bytes;
  return false;
}

ferrule_status region_run(const char *record, const char *data, const kernel_set *kernels,
                          const int64_t *sizes, int32_t size_count, const region_operand *operands,
                          int32_t operand_count, int32_t threads) {
  (void)record, (void)data, (void)kernels, (void)sizes, (void)size_count, (void)operands;
  (void)operand_count, (void)threads;
  return FERRULE_ERROR_ENGINE;
}
