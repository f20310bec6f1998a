/* What a plan for gradients says of a call before it runs. ferrule/_native/training/outline.py
 * gives it results without elements, whose extents after the first are these facts:
 *
 *   ferrule.row_bytes   roughly the scratch memory of one row, if the rows are independent
 *   ferrule.rows/KEY    the axis of the rows, for each input that has them
 *   ferrule.draw/N      for each draw, in order: its `noise_kind`, whether the plan reads it, and
 *                       its count of runs and their length. Each run passes once over the rows.
 *
 * The plan's last input is the noise of the draws that it reads, one after the other. */
#pragma once

#include "native/native.h"
#include "twister.h"

typedef struct {
  native_description found;
  const ferrule_array *facts, *end; /* the results that follow the gradients */
  int64_t row_bytes;                /* 0 unless the batch can be divided */
  int64_t noise_count, run_count;
} outline;

/* Of the plan that takes these inputs. The caller clears it, also on failure. */
ferrule_status outline_read(outline *self, const native_plan *first,
                            const native_settings *settings, const ferrule_array *inputs,
                            int32_t input_count);
void outline_clear(outline *self);

/* The model's axis along which an input has its rows, or -1. */
int32_t outline_row_axis(const outline *self, int32_t input);

/* Moves the stream past the call's noise. `starts` gets a copy of it at the start of each run. */
void outline_find_runs(const outline *self, twister *stream, twister *starts);

/* The next part of each run from its own stream or, if `step` is 0, all of them from one. */
void outline_draw(const outline *self, twister *streams, int step, double *noise);
