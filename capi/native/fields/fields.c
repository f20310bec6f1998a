#include "fields.h"

#include <string.h>

/* Places are counted in 32 bits, and along one axis in reals. */
enum { MOST_ALONG_AN_AXIS = 1 << 24, VECTOR_ROOM = 64 };

static bool share_extents(const view *a, const view *b, int32_t count) {
  return !memcmp(a->shape, b->shape, count * sizeof *a->shape);
}

static int64_t elements_of(const view *of, int32_t first, int32_t end) {
  int64_t count = 1;
  for (int32_t i = first; i < end; i++) count *= of->shape[i];
  return count;
}

bool fourier_prepare(fourier_job *job, field_work *work, const field_kernels *kernels, int64_t form,
                     const view *operands, int64_t count) {
  if (count != 5 || form < FOURIER_COMPLEX || form > FOURIER_TO_REALS) return false;
  const view *to = operands, *from = operands + 2, *roots = operands + 4;
  const int32_t last = to->rank - 1;
  const int64_t length = roots->shape[0], half = length / 2 + 1;
  if (last < 1 || roots->rank != 2 || roots->shape[1] != 2 || length < 1 ||
      length > MOST_ALONG_AN_AXIS)
    return false;
  const int64_t results = form == FOURIER_OF_REALS ? half : length;
  const int64_t terms = form == FOURIER_TO_REALS ? half : length;
  const int64_t lengths[] = {results, form == FOURIER_TO_REALS ? 0 : results, terms, terms};
  for (int i = 0; i < 4; i++) {
    const view *of = operands + i;
    if (of->rank != to->rank || !share_extents(of, to, last) || of->shape[last] != lengths[i])
      return false;
  }
  const int64_t points = form != FOURIER_COMPLEX && length % 2 == 0 ? length / 2 : length;
  *job = (fourier_job){
      to, from, roots, form, length, parts_of(to->shape[last - 1], kernels->lanes), points};
  *work = (field_work){kernels->fourier, elements_of(to, 0, last - 1) * job->groups, 2,
                       (points + 1) * (4 * VECTOR_ROOM + 3 * sizeof(int32_t)),
                       200.0 * kernels->lanes * points};
  return true;
}

/* Whether its last `count` axes lie as in a packed array. */
static bool is_packed(const view *of, int32_t count) {
  int64_t stride = real_size(of->dtype);
  for (int32_t i = of->rank - 1; i >= of->rank - count; stride *= of->shape[i--]) {
    if (of->shape[i] > 1 && of->strides[i] != stride) return false;
  }
  return true;
}

bool sampling_prepare(sampling_job *job, field_work *work, const field_kernels *kernels,
                      bool deposits, int64_t outside, const view *operands, int64_t count) {
  const int64_t axes = count - 3;
  if (axes < 1 || axes > MOST_SAMPLED_AXES) return false;
  const view *field = operands + !deposits, *values = operands + deposits;
  const view *weights = operands + 2, *places = operands + 3;
  const int32_t rank = values->rank - 2;
  if (rank < 0 || field->rank != rank + 1 + axes || !share_extents(field, values, rank + 1) ||
      !is_packed(field, axes) || !is_packed(values, 1) || weights->rank != 3 ||
      weights->shape[0] != axes || weights->shape[1] < 1 || weights->shape[1] > MOST_TAPS ||
      weights->shape[2] != weights->shape[1] || !is_packed(weights, 3))
    return false;
  const int64_t channels = values->shape[rank], points = values->shape[rank + 1];
  int64_t corners = 1, cells = 1;
  for (int32_t i = 0; i < axes; i++) {
    const view *of = places + i;
    const int64_t extent = field->shape[rank + 1 + i];
    if (of->rank != rank + 1 || !share_extents(of, values, rank) || of->shape[rank] != points ||
        !is_packed(of, 1) || extent < 1 || extent > MOST_ALONG_AN_AXIS ||
        (cells *= extent) > INT32_MAX)
      return false;
    corners *= weights->shape[1];
  }
  *job = (sampling_job){field,
                        values,
                        weights,
                        places,
                        outside,
                        axes,
                        weights->shape[1],
                        corners,
                        parts_of(points, SAMPLED_POINTS),
                        rank};
  const double cost = 16.0 * SAMPLED_POINTS * corners * (channels + 1);
  *work = (field_work){deposits ? kernels->deposit : kernels->sample,
                       elements_of(values, 0, rank) * (deposits ? 1 : job->blocks), 1,
                       corners * SAMPLED_POINTS * (sizeof(int32_t) + 3 * real_size(field->dtype)),
                       deposits ? cost * job->blocks : cost};
  return true;
}
