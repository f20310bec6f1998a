#include "indexing.h"

#include <string.h>

#include "base/array.h"
#include "format.h"

typedef struct {
  char *walked, *picked;
  const char *index;
  ptrdiff_t length, walked_step, picked_step, index_step;
} indexed_line;

static inline indexed_line line_of(const indexed_job *job, int64_t task) {
  const view *walked = job->walked, *index = job->index;
  const int32_t last = walked->rank - 1;
  return (indexed_line){
      address_of(walked->at) + offset_within(task, last, walked->shape, walked->strides),
      address_of(job->picked->at) + offset_within(task, last, walked->shape, job->picked_strides),
      address_of(index->at) + offset_within(task, last, walked->shape, index->strides),
      walked->shape[last],
      walked->strides[last],
      job->picked_strides[last],
      index->strides[last]};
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

/* `job` is a copy, which the compiler need not read again after each store. */
static inline bool gather_line(const indexed_job job, const indexed_line line, const size_t size) {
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
  return true;
}

bool gather_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)scratch;
  const indexed_job *job = untyped;
  const bool is_narrow = job->walked->dtype == FERRULE_REAL32;
  for (int64_t task = first; task < end; task++) {
    const indexed_line line = line_of(job, task);
    if (!(is_narrow ? gather_line(*job, line, 4) : gather_line(*job, line, 8))) return false;
  }
  return true;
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

typedef bool line_scatter(const indexed_job *job, const indexed_line *line);

#define DEFINE_SCATTER(dtype, code, type, result)                                          \
  static bool scatter_##dtype##_##code(const indexed_job *job, const indexed_line *line) { \
    const ptrdiff_t run = is_one_run(line, sizeof(type)) ? line->length : 1;               \
    for (ptrdiff_t i = 0; i < line->length; i += run) {                                    \
      type *target = (type *)pick(job, line, i);                                           \
      const type *source = (const type *)(line->walked + i * line->walked_step);           \
      if (!target) return false;                                                           \
      for (ptrdiff_t k = 0; k < run; k++) {                                                \
        type a = target[k], b = source[k];                                                 \
        target[k] = result;                                                                \
      }                                                                                    \
    }                                                                                      \
    return true;                                                                           \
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
  line_scatter *scatter = scatter_for(job->walked->dtype, job->code);
  for (int64_t task = first; task < end; task++) {
    const indexed_line line = line_of(job, task);
    if (!scatter(job, &line)) return false;
  }
  return true;
}

/* ---- Sorting ---- */

typedef struct {
  int64_t key, index;
} sort_entry;

/* An integer that orders as the element does, with both zeros alike and NaN last. */
static int64_t key_of(const char *element, int32_t dtype) {
  if (dtype == FERRULE_INT64) return *(const int64_t *)element;
  double value = dtype == FERRULE_REAL32 ? *(const float *)element : *(const double *)element;
  int64_t key;
  memcpy(&key, &value, sizeof key);
  return value != value ? INT64_MAX : key < 0 ? -(key & INT64_MAX) : key;
}

/* qsort is not stable, and may allocate. Returns whichever of the two arrays ends up sorted. */
static sort_entry *merge_sort(sort_entry *from, sort_entry *to, int64_t count) {
  for (int64_t width = 1; width < count; width *= 2) {
    for (int64_t start = 0; start < count; start += 2 * width) {
      const int64_t middle = least_of(start + width, count), end = least_of(middle + width, count);
      for (int64_t left = start, right = middle, i = start; i < end; i++) {
        bool takes_left = right == end || (left < middle && from[left].key <= from[right].key);
        to[i] = from[takes_left ? left++ : right++];
      }
    }
    sort_entry *merged = to;
    to = from;
    from = merged;
  }
  return from;
}

bool sort_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const plain_job *job = untyped;
  const view *to = job->to, *from = job->from;
  const int32_t last = to->rank - 1;
  const int64_t length = to->shape[last];
  sort_entry *entries = (sort_entry *)scratch;
  for (int64_t task = first; task < end; task++) {
    const char *source = address_of(from->at) + offset_within(task, last, to->shape, from->strides);
    char *target = address_of(to->at) + offset_within(task, last, to->shape, to->strides);
    for (int64_t i = 0; i < length; i++) {
      int64_t key = key_of(source + i * from->strides[last], from->dtype);
      entries[i] = (sort_entry){job->number ? ~key : key, i};
    }
    const sort_entry *sorted = merge_sort(entries, entries + length, length);
    for (int64_t i = 0; i < length; i++)
      *(int64_t *)(target + i * to->strides[last]) = sorted[i].index;
  }
  return true;
}

bool iota_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)first, (void)end, (void)scratch;
  const plain_job *job = untyped;
  char *target = address_of(job->to->at);
  for (int64_t i = 0; i < job->to->shape[0]; i++) {
    *(uint64_t *)(target + i * job->to->strides[0]) = (uint64_t)job->number + i;
  }
  return true;
}

bool check_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)first, (void)end, (void)scratch;
  const view *holds = ((const plain_job *)untyped)->from;
  return key_of(address_of(holds->at), holds->dtype) != 0;
}
