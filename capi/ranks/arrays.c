#include "arrays.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/real16.h"
#include "native/fpguard.h"

typedef struct {
  ferrule_array packed; /* the array itself, or a contiguous copy */
  int64_t count;
  float *wide;   /* for real16, which MPI lacks */
  uint8_t *lost; /* where a NaN is, since MPI does not say whether one survives min and max */
} buffers;

static ferrule_status reduce(ranks self, const buffers *in, const char *operation, int32_t root) {
  uint16_t *halves = in->packed.data;
  void *data = in->wide ? in->wide : in->packed.data;
  const int32_t dtype = in->wide ? FERRULE_REAL32 : in->packed.dtype;
  float *singles = dtype == FERRULE_REAL32 ? data : NULL;
  double *doubles = data;
  for (int64_t i = 0; in->wide && i < in->count; i++) in->wide[i] = from_real16(halves[i]);
  for (int64_t i = 0; in->lost && i < in->count; i++)
    in->lost[i] = singles ? isnan(singles[i]) != 0 : isnan(doubles[i]) != 0;
  TRY(ferrule_internal_ranks_reduce(self, data, in->count, dtype, operation, root));
  if (in->lost)
    TRY(ferrule_internal_ranks_reduce(self, in->lost, in->count, FERRULE_UINT8, "max", root));
  if (root != FERRULE_INTERNAL_ALL_RANKS && root != self.rank) return FERRULE_OK;
  for (int64_t i = 0; in->lost && i < in->count; i++) {
    if (in->lost[i] && singles) singles[i] = NAN;
    if (in->lost[i] && !singles) doubles[i] = NAN;
  }
  for (int64_t i = 0; in->wide && i < in->count; i++) halves[i] = to_real16(in->wide[i]);
  return FERRULE_OK;
}

ferrule_status ranks_exchange(ranks self, const ferrule_array *array, const char *operation,
                              int32_t root) {
  buffers own = {*array, array_elements(array), NULL, NULL};
  if (!own.count) return FERRULE_OK;
  const size_t count = (size_t)own.count, size = dtype_size(array->dtype);
  const bool is_copy = !array_is_contiguous(array) || (uintptr_t)array->data % size;
  const bool is_wide = operation && array->dtype == FERRULE_REAL16;
  const bool may_lose = operation && *operation == 'm' && dtype_is_real(array->dtype);
  array_set_contiguous(&own.packed);
  const bool has_room = (!is_copy || (own.packed.data = allocate_aligned(count * size))) &&
                        (!is_wide || (own.wide = malloc(count * sizeof *own.wide))) &&
                        (!may_lose || (own.lost = malloc(count)));
  ferrule_status status = ferrule_internal_ranks_agree(self, "an exchange",
                                                       has_room ? FERRULE_OK : fail_memory(), NULL);
  if (status == FERRULE_OK) {
    if (is_copy) array_copy(&own.packed, array);
    const fp_state host = fp_enter();
    status = operation ? reduce(self, &own, operation, root)
                       : ferrule_internal_ranks_broadcast(self, own.packed.data,
                                                          (int64_t)(count * size), root);
    fp_leave(host);
  }
  const bool has_news = operation ? root < 0 || root == self.rank : root != self.rank;
  if (is_copy && has_news && status == FERRULE_OK) array_copy(array, &own.packed);
  if (is_copy) free(own.packed.data);
  free(own.wide);
  free(own.lost);
  return status;
}
