#include "indexing.h"

#include <string.h>

#include "base/array.h"
#include "format.h"

typedef struct {
  char *walked, *picked;
  const char *index;
  ptrdiff_t length, walked_step, picked_step, index_step;
} indexed_line;

/* The line of a task, and where that lies along the outer axes. */
typedef struct {
  indexed_line line;
  int64_t position[FERRULE_MAX_RANK];
} line_cursor;

static inline void move_along(const indexed_job *job, line_cursor *at, int32_t axis,
                              int64_t count) {
  at->position[axis] += count;
  at->line.walked += count * job->walked->strides[axis];
  at->line.picked += count * job->picked_strides[axis];
  at->line.index += count * job->index->strides[axis];
}

static inline void start_at(const indexed_job *job, line_cursor *at, int64_t task) {
  const view *walked = job->walked, *index = job->index;
  const int32_t last = walked->rank - 1;
  at->line =
      (indexed_line){address_of(walked->at), address_of(job->picked->at), address_of(index->at),
                     walked->shape[last],    walked->strides[last],       job->picked_strides[last],
                     index->strides[last]};
  for (int32_t axis = last - 1; axis >= 0; task /= walked->shape[axis--]) {
    at->position[axis] = 0;
    move_along(job, at, axis, task % walked->shape[axis]);
  }
}

/* Lines are often so short that a division for each would take longer than their elements. */
static inline void advance(const indexed_job *job, line_cursor *at) {
  for (int32_t axis = job->walked->rank - 2; axis >= 0; axis--) {
    const bool wraps = at->position[axis] + 1 == job->walked->shape[axis];
    move_along(job, at, axis, wraps ? -at->position[axis] : 1);
    if (!wraps) return;
  }
}

/* NULL if the index is out of range. */
static inline char *pick(const indexed_job *job, const indexed_line *line, ptrdiff_t i) {
  int64_t index = *(const int64_t *)(line->index + i * line->index_step);
  if ((uint64_t)index >= (uint64_t)job->axis_extent) return NULL;
  return line->picked + index * job->axis_stride + i * line->picked_step;
}

static inline bool is_one_run(const indexed_line *line, ptrdiff_t size) {
  return line->index_step == 0 && line->walked_step == size && line->picked_step == size;
}

/* The job is a copy, which the compiler need not read again after each store. */
static inline bool gather_lines(const indexed_job job, int64_t first, int64_t end,
                                const size_t size) {
  line_cursor at;
  for (start_at(&job, &at, first); first < end; first++, advance(&job, &at)) {
    const indexed_line line = at.line;
    const bool is_run = is_one_run(&line, size);
    for (ptrdiff_t i = 0; i < line.length; i++) {
      const char *source = pick(&job, &line, i);
      if (!source) return false;
      if (is_run) {
        memmove(line.walked, source, line.length * size);
        break;
      }
      memmove(line.walked + i * line.walked_step, source, size);
    }
  }
  return true;
}

bool gather_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)scratch;
  const indexed_job *job = untyped;
  return job->walked->dtype == FERRULE_REAL32 ? gather_lines(*job, first, end, 4)
                                              : gather_lines(*job, first, end, 8);
}

#define SCATTERS(X)                                               \
  X(FERRULE_REAL32, MAP_add, float, a + b)                        \
  X(FERRULE_REAL32, MAP_mul, float, a *b)                         \
  X(FERRULE_REAL32, MAP_maximum, float, b > a || b != b ? b : a)  \
  X(FERRULE_REAL32, MAP_minimum, float, b < a || b != b ? b : a)  \
  X(FERRULE_REAL64, MAP_add, double, a + b)                       \
  X(FERRULE_REAL64, MAP_mul, double, a *b)                        \
  X(FERRULE_REAL64, MAP_maximum, double, b > a || b != b ? b : a) \
  X(FERRULE_REAL64, MAP_minimum, double, b < a || b != b ? b : a) \
  X(FERRULE_INT64, CODE_INTEGER_add, uint64_t, a + b)             \
  X(FERRULE_INT64, CODE_INTEGER_mul, uint64_t, a *b)              \
  X(FERRULE_INT64, CODE_INTEGER_maximum, int64_t, b > a ? b : a)  \
  X(FERRULE_INT64, CODE_INTEGER_minimum, int64_t, b < a ? b : a)

typedef bool line_scatter(const indexed_job *job, int64_t first, int64_t end);

#define DEFINE_SCATTER(dtype, code, type, result)                                            \
  static bool scatter_##dtype##_##code(const indexed_job *job, int64_t first, int64_t end) { \
    line_cursor at;                                                                          \
    for (start_at(job, &at, first); first < end; first++, advance(job, &at)) {               \
      const indexed_line line = at.line;                                                     \
      const ptrdiff_t run = is_one_run(&line, sizeof(type)) ? line.length : 1;               \
      for (ptrdiff_t i = 0; i < line.length; i += run) {                                     \
        type *target = (type *)pick(job, &line, i);                                          \
        const type *source = (const type *)(line.walked + i * line.walked_step);             \
        if (!target) return false;                                                           \
        for (ptrdiff_t k = 0; k < run; k++) {                                                \
          type a = target[k], b = source[k];                                                 \
          target[k] = result;                                                                \
        }                                                                                    \
      }                                                                                      \
    }                                                                                        \
    return true;                                                                             \
  }
SCATTERS(DEFINE_SCATTER)

static line_scatter *scatter_for(int32_t wanted_dtype, int64_t wanted_code) {
#define MATCH_SCATTER(dtype, code, type, result) \
  if (wanted_dtype == dtype && wanted_code == code) return scatter_##dtype##_##code;
  SCATTERS(MATCH_SCATTER)
  return NULL;
}

bool scatter_knows(int32_t dtype, int64_t code) { return scatter_for(dtype, code) != NULL; }

bool scatter_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)scratch;
  const indexed_job *job = untyped;
  return scatter_for(job->walked->dtype, job->code)(job, first, end);
}

bool iota_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)first, (void)end, (void)scratch;
  const iota_job *job = untyped;
  char *target = address_of(job->to->at);
  const uint64_t start = job->start + job->for_each_row * *job->first_row;
  const int64_t count = job->to->shape[0], stride = job->to->strides[0];
  for (int64_t i = 0; i < count; i++) *(uint64_t *)(target + i * stride) = start + i;
  return true;
}

bool is_true(const view *scalar) {
  const void *value = address_of(scalar->at);
  if (scalar->dtype == FERRULE_INT64) return *(const int64_t *)value != 0;
  return (scalar->dtype == FERRULE_REAL32 ? *(const float *)value : *(const double *)value) != 0;
}

bool check_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)first, (void)end, (void)scratch;
  return is_true(untyped);
}
