/* Copies between views of any strides and dtypes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "jobs.h"

enum { TASK_ELEMENTS = 1 << 14 };

/* ---- Conversions that have no vector code ---- */

#define READ(type)                      \
  do {                                  \
    type value;                         \
    memcpy(&value, from, sizeof value); \
    return value;                       \
  } while (0)

static inline double read_real(const char *from, int32_t dtype) {
  if (dtype == FERRULE_REAL32) READ(float);
  READ(double);
}

static inline int64_t read_integer(const char *from, int32_t dtype) {
  if (dtype == FERRULE_INT64) READ(int64_t);
  if (dtype == FERRULE_INT32) READ(int32_t);
  if (dtype == FERRULE_INT16) READ(int16_t);
  if (dtype == FERRULE_INT8) READ(int8_t);
  if (dtype == FERRULE_BOOL) return *from != 0;
  READ(uint8_t);
}

#define WRITE(type) memcpy(to, &(type){(type)value}, sizeof(type))

static inline void write_integer(char *to, int32_t dtype, int64_t value) {
  switch (dtype) {
      /* clang-format off */
    case FERRULE_REAL32: WRITE(float); break;
    case FERRULE_REAL64: WRITE(double); break;
    case FERRULE_INT64: WRITE(int64_t); break;
    case FERRULE_INT32: WRITE(int32_t); break;
    case FERRULE_INT16: WRITE(int16_t); break;
    case FERRULE_BOOL: *to = value != 0; break;
    default: WRITE(int8_t);
      /* clang-format on */
  }
}

static void convert_plane(const plane *shared) {
  const plane p = *shared;
  for (ptrdiff_t line = 0; line < p.lines; line++) {
    for (ptrdiff_t i = 0; i < p.length; i++) {
      const char *from = p.from + line * p.from_line + i * p.from_step;
      int64_t value;
      if (is_real(p.from_dtype)) {
        double real = read_real(from, p.from_dtype);
        value = fabs(real) < 0x1p63 ? (int64_t)real : INT64_MIN; /* as torch gives on x86 */
      } else {
        value = read_integer(from, p.from_dtype);
      }
      write_integer(p.to + line * p.to_line + i * p.to_step, p.to_dtype, value);
    }
  }
}

plane_kernel *plane_kernel_for(const tensor_kernels *const kernels[2], int32_t to_dtype,
                               int32_t from_dtype, bool plain_nans) {
  if (is_real(to_dtype) && is_real(from_dtype)) {
    return kernels[to_dtype == FERRULE_REAL64]->planes[to_dtype != from_dtype][plain_nans];
  }
  if (to_dtype == FERRULE_INT64 && from_dtype == FERRULE_INT64) return kernels[1]->planes[0][0];
  const bool has_real32 = to_dtype == FERRULE_REAL32 || from_dtype == FERRULE_REAL32;
  plane_kernel *common = kernels[!has_real32]->conversion_for(to_dtype, from_dtype);
  return common ? common : convert_plane;
}

/* ---- Any number of axes ---- */

typedef struct {
  int64_t extent, to, from;
} move_axis;

/* The axes that are longer than 1, in the order of the target's memory, and merged. */
static int32_t merged_axes(const view *to, const view *from, move_axis *axes) {
  int32_t count = 0, merged = 0;
  for (int32_t i = 0; i < to->rank; i++) {
    if (to->shape[i] == 1) continue;
    int32_t at = count++;
    for (; at > 0 && llabs(axes[at - 1].to) < llabs(to->strides[i]); at--) axes[at] = axes[at - 1];
    axes[at] = (move_axis){to->shape[i], to->strides[i], from->strides[i]};
  }
  for (int32_t i = 0; i < count; i++) {
    move_axis axis = axes[i], *last = &axes[merged ? merged - 1 : 0];
    if (merged && last->to == axis.to * axis.extent && last->from == axis.from * axis.extent) {
      *last = (move_axis){last->extent * axis.extent, axis.to, axis.from};
    } else {
      axes[merged++] = axis;
    }
  }
  return merged;
}

static move_axis take_axis(move_axis *axes, int32_t *count, int32_t which) {
  if (which < 0) return (move_axis){1, 0, 0};
  move_axis taken = axes[which];
  memmove(&axes[which], &axes[which + 1], (--*count - which) * sizeof *axes);
  return taken;
}

int64_t move_prepare(move_job *job, const view *to, const view *from, plane_kernel *kernel) {
  move_axis axes[FERRULE_MAX_RANK];
  for (int32_t i = 0; i < to->rank; i++) {
    if (to->shape[i] == 0) return 0;
  }
  int32_t count = merged_axes(to, from, axes);
  job->to = to->at;
  job->from = from->at;
  /* The target is written forwards. */
  for (move_axis *axis = axes; axis < axes + count; axis++) {
    if (axis->to >= 0) continue;
    job->to.offset += (axis->extent - 1) * axis->to,
        job->from.offset += (axis->extent - 1) * axis->from;
    axis->to = -axis->to, axis->from = -axis->from;
  }
  move_axis inner = take_axis(axes, &count, count - 1);
  /* Lines follow the source's memory if the inner axis does not, so that the plane transposes. */
  int32_t chosen = count - 1;
  for (int32_t i = 0; i < count; i++) {
    int64_t stride = llabs(axes[i].from);
    if (stride && stride < llabs(inner.from) && stride < llabs(axes[chosen].from)) chosen = i;
  }
  move_axis outer = take_axis(axes, &count, chosen);

  job->kernel = kernel;
  job->whole = (plane){NULL,         NULL,     outer.extent, outer.to,  outer.from,
                       inner.extent, inner.to, inner.from,   to->dtype, from->dtype};
  job->part_lines = outer.extent;
  job->part_length = inner.extent;
  job->line_parts = job->length_parts = 1;
  if (outer.extent * inner.extent > TASK_ELEMENTS) {
    int64_t least_lines = llabs(outer.from) < llabs(inner.from) ? least_of(outer.extent, 64) : 1;
    job->part_length = least_of(inner.extent, TASK_ELEMENTS / least_lines);
    job->part_lines = TASK_ELEMENTS / job->part_length;
    job->line_parts = parts_of(outer.extent, job->part_lines);
    job->length_parts = parts_of(inner.extent, job->part_length);
  }
  int64_t tasks = job->line_parts * job->length_parts;
  job->rank = count;
  for (int32_t i = 0; i < count; i++) {
    tasks *= job->shape[i] = axes[i].extent;
    job->to_strides[i] = axes[i].to;
    job->from_strides[i] = axes[i].from;
  }
  return tasks;
}

bool move_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  (void)scratch;
  const move_job *job = untyped;
  const int64_t parts = job->line_parts * job->length_parts;
  plane part = job->whole;
  pair_cursor at = pair_before(first / parts);
  for (int64_t task = first; task < end; task++) {
    int64_t line = 0, start = 0;
    if (parts > 1) {
      line = task % parts / job->length_parts * job->part_lines;
      start = task % job->length_parts * job->part_length;
      part.lines = least_of(job->part_lines, job->whole.lines - line);
      part.length = least_of(job->part_length, job->whole.length - start);
    }
    if (task == first || !(line | start)) {
      advance_pair(&at, job->rank, job->shape, job->to_strides, job->from_strides);
    }
    part.to = address_of(job->to) + at.to + line * part.to_line + start * part.to_step;
    part.from = address_of(job->from) + at.from + line * part.from_line + start * part.from_step;
    job->kernel(&part);
  }
  return true;
}
