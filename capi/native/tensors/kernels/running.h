/* Running sums, products and extremes. Each line is taken in order, and its total is carried in 64
 * bits. */
#pragma once

#include "kernels/map_codes.h"
#include "vectors.h"

/* Several lines abreast hide the time that each step waits for the one before. */
#define DEFINE_RUNNING(code, name, type, wide, result)                                            \
  INLINE void name##_lines(const running_job *job, line_group group, const int count,             \
                           ptrdiff_t to_line, ptrdiff_t from_line) {                              \
    const view *to = job->to, *start = job->start;                                                \
    const int32_t last = to->rank - 1;                                                            \
    const ptrdiff_t to_step = to->strides[last], from_step = job->from->strides[last];            \
    const char *first =                                                                           \
        address_of(start->at) + offset_within(group.outer * job->lines.count + group.first, last, \
                                              to->shape, start->strides);                         \
    wide totals[RUNNING_LINES];                                                                   \
    UNROLLED for (int i = 0; i < count; i++) totals[i] =                                          \
        *(const wide *)(first + (i ? i * start->strides[last - 1] : 0));                          \
    for (int64_t left = to->shape[last]; left;                                                    \
         left--, group.to += to_step, group.from += from_step) {                                  \
      UNROLLED for (int i = 0; i < count; i++) {                                                  \
        const wide a = totals[i], b = *(const type *)(group.from + i * from_line);                \
        totals[i] = result;                                                                       \
      }                                                                                           \
      UNROLLED for (int i = 0; i < count; i++) * (type *)(group.to + i * to_line) = totals[i];    \
    }                                                                                             \
  }                                                                                               \
  static bool name(const void *untyped, int64_t first, int64_t end, char *scratch) {              \
    (void)scratch;                                                                                \
    const running_job *job = untyped;                                                             \
    const ptrdiff_t to_line = job->lines.to_step, from_line = job->lines.from_step;               \
    for (int64_t task = first; task < end; task++) {                                              \
      line_group group = find_line_group(&job->lines, job->to, job->from, task);                  \
      if (group.count == RUNNING_LINES && to_line == SIZE && from_line == SIZE) {                 \
        name##_lines(job, group, RUNNING_LINES, SIZE, SIZE);                                      \
        continue;                                                                                 \
      }                                                                                           \
      for (int taken; group.count; group.count -= taken, group.first += taken) {                  \
        taken = group.count >= 4 ? 4 : 1;                                                         \
        taken == 4 ? name##_lines(job, group, 4, to_line, from_line)                              \
                   : name##_lines(job, group, 1, 0, 0);                                           \
        group.to += taken * to_line, group.from += taken * from_line;                             \
      }                                                                                           \
    }                                                                                             \
    return true;                                                                                  \
  }

/* clang-format off */
#define RUNNINGS(X)                                                                             \
  X(MAP_add, running_sum, real, double, a + b)                                                  \
  X(MAP_mul, running_product, real, double, a * b)                                              \
  X(MAP_maximum, running_maximum, real, double, b != b ? b : b > a ? b : a)                     \
  X(MAP_minimum, running_minimum, real, double, b != b ? b : b < a ? b : a)                     \
  IF_WIDE(X(CODE_INTEGER_add, running_integer_sum, uint64_t, uint64_t, a + b))                  \
  IF_WIDE(X(CODE_INTEGER_mul, running_integer_product, uint64_t, uint64_t, a * b))              \
  IF_WIDE(X(CODE_INTEGER_maximum, running_integer_maximum, int64_t, int64_t, most_of(a, b)))    \
  IF_WIDE(X(CODE_INTEGER_minimum, running_integer_minimum, int64_t, int64_t, least_of(a, b)))
/* clang-format on */
RUNNINGS(DEFINE_RUNNING)

static job_kernel *running_for(int64_t wanted) {
#define MATCH_RUNNING(code, name, ...) \
  if (wanted == code) return name;
  RUNNINGS(MATCH_RUNNING)
  return NULL;
}
