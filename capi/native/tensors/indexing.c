#include "indexing.h"

#include <string.h>

#include "base/array.h"
#include "format.h"

/* Lines along the last axis that follow each other along the axis before it. */
typedef struct {
  char *walked, *picked;
  const char *index;
  ptrdiff_t lines, walked_line, picked_line, index_line;
  ptrdiff_t length, walked_step, picked_step, index_step;
  uint64_t axis_extent;
  ptrdiff_t axis_stride;
} indexed_lines;

/* The most that start at task `first`. */
static inline indexed_lines lines_at(const indexed_job *job, int64_t first, int64_t end) {
  const view *walked = job->walked, *index = job->index;
  const int32_t last = walked->rank - 1, before = most_of(last - 1, 0);
  indexed_lines at = {address_of(walked->at),  address_of(job->picked->at),
                      address_of(index->at),   1,
                      walked->strides[before], job->picked_strides[before],
                      index->strides[before],  walked->shape[last],
                      walked->strides[last],   job->picked_strides[last],
                      index->strides[last],    job->axis_extent,
                      job->axis_stride};
  int64_t rest = first;
  for (int32_t axis = last - 1; axis >= 0; rest /= walked->shape[axis--]) {
    const int64_t position = rest % walked->shape[axis];
    if (axis == before) at.lines = least_of(walked->shape[axis] - position, end - first);
    at.walked += position * walked->strides[axis];
    at.picked += position * job->picked_strides[axis];
    at.index += position * index->strides[axis];
  }
  return at;
}

/* Runs the statement for each line of the tasks, which it knows as `at`. */
#define EACH_LINE(...)                                                                     \
  while (first < end) {                                                                    \
    indexed_lines at = lines_at(job, first, end);                                          \
    for (first += at.lines; at.lines; at.lines--) {                                        \
      __VA_ARGS__;                                                                         \
      at.walked += at.walked_line, at.picked += at.picked_line, at.index += at.index_line; \
    }                                                                                      \
  }

/* Declares `picked` for element `i` of the line, or returns false if its index is out of range. */
#define PICK(i)                                                               \
  const uint64_t index = *(const uint64_t *)(at.index + (i) * at.index_step); \
  if (__builtin_expect(index >= at.axis_extent, 0)) return false;             \
  char *picked = at.picked + (ptrdiff_t)index * at.axis_stride + (i) * at.picked_step

#define EACH_ELEMENT(...)                               \
  EACH_LINE(for (ptrdiff_t i = 0; i < at.length; i++) { \
    PICK(i);                                            \
    char *walked = at.walked + i * at.walked_step;      \
    __VA_ARGS__;                                        \
  })

static bool takes_runs(const indexed_job *job) {
  const int32_t last = job->walked->rank - 1;
  const int64_t size = dtype_size(job->walked->dtype);
  return !job->index->strides[last] && job->walked->strides[last] == size &&
         job->picked_strides[last] == size;
}

/* A shorter run is copied in two pieces of a fixed size, which may overlap. */
enum { LONG_RUN_BYTES = 65 };

bool takes_long_runs(const indexed_job *job) {
  const view *walked = job->walked;
  return takes_runs(job) &&
         walked->shape[walked->rank - 1] * dtype_size(walked->dtype) >= LONG_RUN_BYTES;
}

static inline bool gather_short_runs(const indexed_job *job, int64_t first, int64_t end,
                                     size_t bytes, const size_t piece) {
  EACH_LINE(PICK(0); memmove(at.walked, picked, piece);
            memmove(at.walked + bytes - piece, picked + bytes - piece, piece))
  return true;
}

static inline bool gather_elements(const indexed_job *job, int64_t first, int64_t end,
                                   const ptrdiff_t size) {
  const indexed_lines steps = lines_at(job, first, end);
  if (steps.walked_step == size && steps.index_step == sizeof(int64_t) && !steps.picked_step &&
      steps.axis_stride == size) {
    /* The commonest, along the last axis, with steps that the compiler knows. */
    EACH_LINE(_Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < at.length; i++) {
      const uint64_t index = ((const uint64_t *)at.index)[i];
      if (__builtin_expect(index >= at.axis_extent, 0)) return false;
      memmove(at.walked + i * size, at.picked + index * size, size);
    })
  } else {
    EACH_ELEMENT(memmove(walked, picked, size))
  }
  return true;
}

bool gather_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)scratch;
  const indexed_job *job = untyped;
  const ptrdiff_t size = dtype_size(job->walked->dtype);
  const size_t bytes = job->walked->shape[job->walked->rank - 1] * size;
  if (takes_long_runs(job)) {
    EACH_LINE(PICK(0); job->copy(&(plane){at.walked, picked, 1, 0, 0, at.length, size, size, 0, 0}))
  } else if (takes_runs(job)) {
    return bytes >= 32   ? gather_short_runs(job, first, end, bytes, 32)
           : bytes >= 16 ? gather_short_runs(job, first, end, bytes, 16)
                         : gather_short_runs(job, first, end, bytes, 8);
  } else {
    return size == 4 ? gather_elements(job, first, end, 4) : gather_elements(job, first, end, 8);
  }
  return true;
}

#define SCATTERS(X)                                                  \
  X(FERRULE_REAL32, MAP_add, float, a + b)                           \
  X(FERRULE_REAL32, MAP_mul, float, a *b)                            \
  X(FERRULE_REAL32, MAP_maximum, float, b != b ? b : b > a ? b : a)  \
  X(FERRULE_REAL32, MAP_minimum, float, b != b ? b : b < a ? b : a)  \
  X(FERRULE_REAL64, MAP_add, double, a + b)                          \
  X(FERRULE_REAL64, MAP_mul, double, a *b)                           \
  X(FERRULE_REAL64, MAP_maximum, double, b != b ? b : b > a ? b : a) \
  X(FERRULE_REAL64, MAP_minimum, double, b != b ? b : b < a ? b : a) \
  X(FERRULE_INT64, CODE_INTEGER_add, uint64_t, a + b)                \
  X(FERRULE_INT64, CODE_INTEGER_mul, uint64_t, a *b)                 \
  X(FERRULE_INT64, CODE_INTEGER_maximum, int64_t, b > a ? b : a)     \
  X(FERRULE_INT64, CODE_INTEGER_minimum, int64_t, b < a ? b : a)

typedef bool line_scatter(const indexed_job *job, int64_t first, int64_t end);

#define DEFINE_SCATTER(dtype, code, type, result)                                                  \
  static inline void combine_##dtype##_##code(char *target, const char *source, ptrdiff_t count) { \
    for (ptrdiff_t k = 0; k < count; k++) {                                                        \
      const type a = ((type *)target)[k], b = ((const type *)source)[k];                           \
      ((type *)target)[k] = result;                                                                \
    }                                                                                              \
  }                                                                                                \
  static bool scatter_##dtype##_##code(const indexed_job *job, int64_t first, int64_t end) {       \
    if (takes_runs(job)) {                                                                         \
      EACH_LINE(PICK(0); combine_##dtype##_##code(picked, at.walked, at.length))                   \
    } else {                                                                                       \
      EACH_ELEMENT(combine_##dtype##_##code(picked, walked, 1))                                    \
    }                                                                                              \
    return true;                                                                                   \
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

static bool are_below(const view *index, int32_t axis, const char *first, uint64_t limit) {
  const ptrdiff_t stride = index->strides[axis];
  const int64_t count = index->shape[axis];
  if (axis + 1 < index->rank) {
    for (int64_t i = 0; i < count; i++) {
      if (!are_below(index, axis + 1, first + i * stride, limit)) return false;
    }
    return true;
  }
  /* The top bit of either term shows a bad index. Unlike a comparison, this has vectors anywhere.
   */
  uint64_t signs = 0;
  for (int64_t i = 0; i < count; i++) {
    const uint64_t value = *(const uint64_t *)(first + i * stride);
    signs |= value | (limit - 1 - value);
  }
  return !(signs >> 63);
}

bool indices_are_valid(const indexed_job *job) {
  /* Without the axes along which it repeats, and with the others merged where they can be. */
  view lean = {.rank = 1, .shape = {1}};
  for (int32_t axis = 0; axis < job->index->rank; axis++) {
    const int64_t extent = job->index->shape[axis], stride = job->index->strides[axis];
    if (!stride) continue;
    const int32_t last = lean.rank - 1;
    if (lean.shape[last] != 1 && lean.strides[last] != extent * stride) lean.shape[lean.rank++] = 1;
    lean.shape[lean.rank - 1] *= extent, lean.strides[lean.rank - 1] = stride;
  }
  return are_below(&lean, 0, address_of(job->index->at), job->axis_extent);
}

bool iota_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)first, (void)end, (void)scratch;
  const iota_job *job = untyped;
  uint64_t *target = (uint64_t *)address_of(job->to->at);
  const uint64_t start = job->start + job->for_each_row * *job->first_row;
  const int64_t count = job->to->shape[0];
  for (int64_t i = 0; i < count; i++) target[i] = start + i;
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
