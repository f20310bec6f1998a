/* The steps that take Fourier transforms, and that read a field at places which are values.
 * tensors/record.h has their operands. */
#pragma once

#include "tensors/jobs.h"

enum { FOURIER_COMPLEX, FOURIER_OF_REALS, FOURIER_TO_REALS };

/* The last axis but one counts the lines, of which a task takes one for each lane. */
typedef struct {
  const view *to, *from; /* each a real part and then an imaginary one */
  const view *roots;
  int64_t form, length, groups;
  int64_t points; /* of the complex transform that does the work */
} fourier_job;

enum { OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_MIRRORED_AT_EDGES, OUTSIDE_MIRRORED_AT_CENTRES };
enum { MOST_SAMPLED_AXES = 4, MOST_TAPS = 4, SAMPLED_POINTS = 128 /* at a time */ };

typedef struct {
  const view *field, *values, *weights, *places;
  int64_t outside, axes, taps, corners, blocks;
  int32_t rank; /* of the leading axes */
} sampling_job;

/* For one instruction set and one real kind. */
struct field_kernels {
  int32_t lanes;
  job_kernel *fourier, *sample, *deposit;
};

/* What a step needs to run. `cost` is that of one task. */
typedef struct {
  job_kernel *kernel;
  int64_t tasks, written_count;
  size_t scratch_bytes;
  double cost;
} field_work;

/* The operands are of one real kind. These are false if they do not fit each other. */
bool fourier_prepare(fourier_job *job, field_work *work, const field_kernels *kernels, int64_t form,
                     const view *operands, int64_t count);
bool sampling_prepare(sampling_job *job, field_work *work, const field_kernels *kernels,
                      bool deposits, int64_t outside, const view *operands, int64_t count);
