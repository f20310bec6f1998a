/* Reads a field around places that are values, or adds to it there. */
#pragma once

#include "fields/fields.h"
#include "kernels/functions.h"
#include "tensors/kernels/vectors.h"

typedef int32_t cells __attribute__((vector_size(LANES * sizeof(int32_t))));

enum { POINT_VECTORS = SAMPLED_POINTS / LANES };

/* One of the cells around each of a block of points. One outside has the number of one inside. */
typedef struct {
  vec weights[POINT_VECTORS];
  bits is_inside[POINT_VECTORS];
  union {
    cells vectors[POINT_VECTORS];
    int32_t each[SAMPLED_POINTS];
  } cell;
  union {
    vec vectors[POINT_VECTORS];
    real_bits each[SAMPLED_POINTS];
    real reals[SAMPLED_POINTS];
  } term;
} corner;

INLINE vec brought_inside(vec cell, real extent, int64_t outside) {
  if (outside == OUTSIDE_ZEROS) return cell;
  if (outside != OUTSIDE_BORDER) {
    const real last = outside == OUTSIDE_MIRRORED_AT_EDGES ? 2 * extent - 1 : 2 * extent - 2;
    const real period = outside == OUTSIDE_MIRRORED_AT_EDGES ? 2 * extent : fmax(last, 1);
    cell = multiply_add(vector_floor(cell / period), splat(-period), cell);
    cell = at_most(cell, last - cell);
  }
  return at_most(at_least(cell, splat(0)), splat(extent - 1));
}

/* The corners of the axes before this one are known. Each becomes `taps` corners. */
INLINE void add_axis(const int taps, const sampling_job *job, corner *corners, int32_t axis,
                     int64_t known, const char *places, int64_t count) {
  const int32_t extent = job->field->shape[job->rank + 1 + axis];
  const int64_t outside = job->outside;
  const real *polynomials = (const real *)address_of(job->weights->at) + axis * taps * taps;
  for (int64_t v = 0; v * LANES < count; v++) {
    const vec place = load_some(places + v * VECTOR_BYTES, least_of(LANES, count - v * LANES));
    const vec below = vector_floor(place);
    UNROLLED for (int tap = taps - 1; tap >= 0; tap--) {
      const vec at = brought_inside(below + (real)(tap - (taps - 1) / 2), extent, outside);
      const bits is_inside = (bits)((at >= 0) & (at < (real)extent));
      const cells cell = __builtin_convertvector(choose(is_inside, at, splat(0)), cells);
      const vec weight = polynomial(place - below, polynomials + tap * taps, taps);
      for (int64_t k = 0; k < known; k++) {
        const corner *old = corners + k;
        corner *to = corners + tap * known + k;
        to->weights[v] = axis ? old->weights[v] * weight : weight;
        to->is_inside[v] = axis ? old->is_inside[v] & is_inside : is_inside;
        to->cell.vectors[v] = axis ? old->cell.vectors[v] * extent + cell : cell;
      }
    }
  }
}

static void find_corners(const sampling_job *job, corner *corners, int64_t outer, int64_t first,
                         int64_t count) {
  for (int64_t axis = 0, known = 1; axis < job->axes; axis++, known *= job->taps) {
    const view *of = &job->places[axis];
    const char *places =
        address_of(of->at) + offset_within(outer, job->rank, of->shape, of->strides) + first * SIZE;
    UNROLLED for (int taps = 1; taps <= MOST_TAPS; taps++) {
      if (taps == job->taps) add_axis(taps, job, corners, axis, known, places, count);
    }
  }
}

INLINE char *channel_of(const sampling_job *job, const view *of, int64_t outer, int64_t channel) {
  return address_of(of->at) + offset_within(outer, job->rank, of->shape, of->strides) +
         channel * of->strides[job->rank];
}

/* Single loads are as fast as a gather on some CPUs and faster on others, if they stay single. */
INLINE void fetch(corner *own, const char *field, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) {
    UNROLLED for (int k = 0; k < LANES; k++) {
      real_bits value;
      memcpy(&value, field + (size_t)(uint32_t)own->cell.each[i + k] * SIZE, SIZE);
      __asm__("" : "+r"(value));
      ((volatile real_bits *)own->term.each)[i + k] = value;
    }
  }
}

static bool sample_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const sampling_job *job = untyped;
  corner *corners = (corner *)scratch, *beyond = corners + job->corners;
  const int64_t channels = job->values->shape[job->rank],
                points = job->values->shape[job->rank + 1];
  for (int64_t task = first; task < end; task++) {
    const int64_t outer = task / job->blocks, start = task % job->blocks * SAMPLED_POINTS;
    const int64_t count = least_of(SAMPLED_POINTS, points - start);
    find_corners(job, corners, outer, start, count);
    for (int64_t channel = 0; channel < channels; channel++) {
      const char *field = channel_of(job, job->field, outer, channel);
      char *to = channel_of(job, job->values, outer, channel) + start * SIZE;
      for (corner *own = corners; own < beyond; own++) fetch(own, field, count);
      for (int64_t v = 0; v * LANES < count; v++) {
        vec sum = splat(0);
        for (const corner *own = corners; own < beyond; own++) {
          const vec term = (vec)((bits)own->term.vectors[v] & own->is_inside[v]);
          sum = multiply_add(term, own->weights[v], sum);
        }
        store_some(to + v * VECTOR_BYTES, sum, least_of(LANES, count - v * LANES));
      }
    }
  }
  return true;
}

/* A cell takes its terms by blocks of points, and within those by corners. */
static bool deposit_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const sampling_job *job = untyped;
  corner *corners = (corner *)scratch, *beyond = corners + job->corners;
  const int64_t channels = job->values->shape[job->rank],
                points = job->values->shape[job->rank + 1];
  size_t bytes = SIZE;
  for (int32_t i = job->rank + 1; i < job->field->rank; i++) bytes *= job->field->shape[i];
  for (int64_t outer = first; outer < end; outer++) {
    for (int64_t channel = 0; channel < channels; channel++)
      memset(channel_of(job, job->field, outer, channel), 0, bytes);
    for (int64_t start = 0; start < points; start += SAMPLED_POINTS) {
      const int64_t count = least_of(SAMPLED_POINTS, points - start);
      find_corners(job, corners, outer, start, count);
      for (int64_t channel = 0; channel < channels; channel++) {
        real *field = (real *)channel_of(job, job->field, outer, channel);
        const char *from = channel_of(job, job->values, outer, channel) + start * SIZE;
        for (corner *own = corners; own < beyond; own++) {
          for (int64_t v = 0; v * LANES < count; v++) {
            const vec x = load_some(from + v * VECTOR_BYTES, least_of(LANES, count - v * LANES));
            own->term.vectors[v] = choose(own->is_inside[v], x * own->weights[v], splat(0));
          }
          for (int64_t i = 0; i < count; i++) field[own->cell.each[i]] += own->term.reals[i];
        }
      }
    }
  }
  return true;
}
