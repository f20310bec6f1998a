/* Runs a matched call, a block of rows at a time, so that activations stay in cache. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/threads.h"
#include "call.h"
#include "pool.h"

enum {
  /* Wider rows than this never take the block layout, which would multiply their memory. */
  MAX_BLOCK_ROW_BYTES = 1 << 19,
  /* The multiply-adds that pay for another thread, and for taking a task from the counter. */
  THREAD_COST = 1 << 20,
  TASK_COST = 1 << 17
};

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* ---- How to walk the caller's arrays ---- */

static void add_axis(binding *bound, int64_t extent, int64_t stride) {
  int32_t last = bound->rank - 1;
  if (extent == 1) return;
  if (last >= 0 && bound->strides[last] == extent * stride) {
    bound->extents[last] *= extent;
  } else {
    bound->extents[last = bound->rank++] = extent;
  }
  bound->strides[last] = stride;
}

static void lay_out(const call *call, binding *bound, bool is_input) {
  const ferrule_array *array = bound->array;
  const row_kernels *own = call->plan->kernels->rows[kind_of(bound->port->dtype)];
  bound->copy = &(is_input ? own->load : own->store)[kind_of(array->dtype)];
  bound->rank = 0;
  for (int32_t b = 0; b < call->batch_rank; b++) bound->batch_strides[b] = 0;
  for (int32_t i = 0; i < array->rank; i++) {
    plan_axis axis = bound->port->axes[i];
    int32_t index = caller_axis(call, array, i);
    int64_t extent = axis.batch_axes ? axis.extent : array->shape[index];
    int64_t stride = array->strides[index];
    add_axis(bound, extent, stride);
    for (uint32_t rest = axis.batch_axes; rest;) {
      int32_t b = 31 - __builtin_clz(rest);
      bound->batch_strides[b] = stride *= extent;
      extent = call->batch[b];
      rest ^= 1u << b;
    }
  }
  if (bound->rank == 0) {
    bound->extents[0] = 1;
    bound->strides[0] = 0;
    bound->rank = 1;
  }
}

static void swap(int64_t *pair) {
  int64_t first = pair[0];
  pair[0] = pair[1];
  pair[1] = first;
}

/* Rows may be taken in any order: sorts the batch axes by the first input's strides, and merges
 * those that are one axis in every array. */
static void merge_batch_axes(call *call) {
  binding *first = call->bindings, *end = first + call->input_count + call->output_count;
  for (int32_t sorted = 1; sorted < call->batch_rank; sorted++) {
    for (int32_t b = sorted - 1; b >= 0; b--) {
      if (llabs(first->batch_strides[b]) >= llabs(first->batch_strides[b + 1])) break;
      swap(&call->batch[b]);
      for (binding *bound = first; bound < end; bound++) swap(&bound->batch_strides[b]);
    }
  }
  int32_t last = 0;
  for (int32_t b = 1; b < call->batch_rank; b++) {
    if (call->batch[b] == 1) continue;
    bool merges = true;
    for (binding *bound = first; bound < end; bound++) {
      merges &= bound->batch_strides[last] == bound->batch_strides[b] * call->batch[b];
    }
    if (merges || call->batch[last] == 1) {
      call->batch[last] *= call->batch[b];
    } else {
      call->batch[++last] = call->batch[b];
    }
    for (binding *bound = first; bound < end; bound++) {
      bound->batch_strides[last] = bound->batch_strides[b];
    }
  }
  call->batch_rank = last + 1;
}

/* The byte offset of the element that is number `index` in row-major order. */
static inline ptrdiff_t offset_of(int64_t index, int32_t rank, const int64_t *extents,
                                  const int64_t *strides) {
  ptrdiff_t offset = 0;
  for (int32_t i = rank - 1; i > 0; index /= extents[i--])
    offset += index % extents[i] * strides[i];
  return rank ? offset + index * strides[0] : 0;
}

static inline char *row_start(const call *call, const binding *bound, int64_t row) {
  return (char *)bound->array->data +
         offset_of(row, call->batch_rank, call->batch, bound->batch_strides);
}

/* Copies a run of rows with one stride. A `width` of 0 stands for the rows layout. */
static inline void copy_run(const binding *bound, char *scratch, ptrdiff_t width, sheet *run) {
  int32_t last = bound->rank - 1;
  int64_t lines = 1;
  for (int32_t i = 0; i < last; i++) lines *= bound->extents[i];
  char *start = run->data;
  run->count = bound->extents[last];
  run->stride = bound->strides[last];
  for (int64_t line = 0; line < lines; line++) {
    run->data = start + offset_of(line, last, bound->extents, bound->strides);
    if (width) {
      bound->copy->sheet(scratch, width, run);
    } else {
      bound->copy->line(scratch, run->data, run->count, run->stride);
    }
    scratch += run->count * real_size(bound->port->dtype) * (width ? width : 1);
  }
}

/* ---- A few rows, or a block ---- */

static void copy_rows(const call *call, const binding *bound, const frame *frame, int64_t first) {
  for (ptrdiff_t r = 0; r < frame->rows; r++) {
    copy_run(bound, frame->scratch + r * frame->row_bytes + bound->offset, 0,
             &(sheet){.data = row_start(call, bound, first + r)});
  }
}

static void run_rows(const call *call, char *scratch, int64_t first, int64_t rows) {
  const frame frame = {call->plan->forms, scratch, call->plan->row_bytes, rows};
  const binding *bound = call->bindings;
  for (int32_t i = 0; i < call->input_count; i++) copy_rows(call, bound++, &frame, first);
  run_steps_on_rows(call->plan, &frame);
  for (int32_t i = 0; i < call->output_count; i++) copy_rows(call, bound++, &frame, first);
}

static void copy_block(const call *call, const binding *bound, const frame *frame, int64_t first,
                       int64_t rows) {
  int32_t last = call->batch_rank - 1;
  char *scratch = frame->scratch + bound->offset * frame->rows;
  for (int64_t done = 0, run; done < rows; done += run) {
    run = rows - done;
    if (last > 0) run = smaller(run, call->batch[last] - (first + done) % call->batch[last]);
    copy_run(bound, scratch + done * real_size(bound->port->dtype), frame->rows,
             &(sheet){.data = row_start(call, bound, first + done),
                      .rows = run,
                      .row_stride = bound->batch_strides[last]});
  }
}

/* Idle lanes are never stored, but stale bits in them could be slow subnormal numbers. */
static void clear_inputs(const call *call, const frame *frame) {
  for (const binding *bound = call->bindings; bound < call->bindings + call->input_count; bound++) {
    int64_t size = real_size(bound->port->dtype) * frame->rows;
    for (int32_t i = 0; i < bound->rank; i++) size *= bound->extents[i];
    memset(frame->scratch + bound->offset * frame->rows, 0, size);
  }
}

static void run_block(const call *call, char *scratch, int64_t first, int64_t rows, int64_t width) {
  const frame frame = {call->plan->forms, scratch, call->plan->row_bytes, width};
  const binding *bound = call->bindings;
  if (rows < width) clear_inputs(call, &frame);
  for (int32_t i = 0; i < call->input_count; i++) copy_block(call, bound++, &frame, first, rows);
  const plan_step *step = call->plan->steps, *end = step + call->plan->step_count;
  for (; step < end; step++) {
    call->plan->kernels->rows[kind_of(step->dtype)]->on_block[step->kind](step, &frame);
  }
  for (int32_t i = 0; i < call->output_count; i++) copy_block(call, bound++, &frame, first, rows);
}

/* ---- The whole batch ---- */

/* The most rows for which the rows layout beats a vector with idle lanes. */
static int64_t few_rows(const call *call) {
  return call->plan->row_bytes > MAX_BLOCK_ROW_BYTES ? INT64_MAX : call->plan->lanes / 2;
}

/* Rows that cost next to nothing go in wide blocks, which spread the cost of starting a step. */
static int64_t block_vectors(const call *call) {
  enum { CHEAP_COST = 400, MODEST_COST = 2000, CHEAP_BYTES = 1024 };
  const int64_t cost = call->plan->row_cost;
  if (cost > MODEST_COST || call->plan->row_bytes > CHEAP_BYTES) return BLOCK_VECTORS;
  return (cost > CHEAP_COST ? 2 : 5) * BLOCK_VECTORS;
}

static char *reserve_scratch(const call *call, workspace *space) {
  int64_t rows = call->rows <= few_rows(call) ? FEW_ROWS : block_vectors(call) * call->plan->lanes;
  return workspace_buffer(space, BUFFER_SCRATCH, scratch_bytes(call->plan, rows));
}

static void run_range(const call *call, char *scratch, int64_t first, int64_t end) {
  const int64_t lanes = call->plan->lanes, few = few_rows(call), most = block_vectors(call);
  while (end - first > few) {
    int64_t left = end - first, vectors = most;
    if (left < (most + 2) * lanes) {
      vectors = divide_up(left - few, lanes);
      /* Two blocks of middling width run faster than a full one and a narrow one. */
      if (vectors > most) vectors = divide_up(vectors, 2);
    }
    int64_t rows = smaller(vectors * lanes, left);
    run_block(call, scratch, first, rows, vectors * lanes);
    first += rows;
  }
  for (; first < end; first += FEW_ROWS) {
    run_rows(call, scratch, first, smaller(FEW_ROWS, end - first));
  }
}

/* A batch that is split into tasks of whole vectors, as evenly as may be. */
typedef struct {
  const call *call;
  int64_t vectors, tasks;
} shared_batch;

static int64_t task_start(const shared_batch *batch, int64_t task) {
  int64_t vector = batch->vectors * task / batch->tasks;
  return smaller(vector * batch->call->plan->lanes, batch->call->rows);
}

static void *join_batch(void *context) {
  return reserve_scratch(((shared_batch *)context)->call, &thread_workspace);
}

static void run_tasks(void *context, void *scratch, int64_t first, int64_t end) {
  const shared_batch *batch = context;
  run_range(batch->call, scratch, task_start(batch, first), task_start(batch, end));
}

static void run_in_parallel(const call *call, int64_t threads) {
  const native_plan *plan = call->plan;
  int64_t blocks_per_task = divide_up(TASK_COST, BLOCK_VECTORS * plan->lanes * plan->row_cost);
  shared_batch batch = {.call = call, .vectors = divide_up(call->rows, plan->lanes)};
  int64_t rounds = divide_up(batch.vectors, BLOCK_VECTORS * blocks_per_task * threads);
  batch.tasks = smaller(rounds * threads, batch.vectors);
  pool_share(threads, &(pool_tasks){join_batch, run_tasks, &batch, batch.tasks});
}

static int64_t useful_threads(const call *call, int32_t requested) {
  int64_t cost;
  if (requested == 1 || call->rows <= call->plan->lanes) return 1;
  if (__builtin_mul_overflow(call->rows, call->plan->row_cost, &cost)) cost = INT64_MAX;
  return cost < 2 * THREAD_COST ? 1 : smaller(cost / THREAD_COST, threads_for_call(requested));
}

ferrule_status execute(call *call, workspace *space, int32_t threads) {
  char *scratch = reserve_scratch(call, space);
  if (!scratch) return fail_memory();
  for (int32_t i = 0; i < call->input_count + call->output_count; i++) {
    lay_out(call, &call->bindings[i], i < call->input_count);
  }
  if (call->batch_rank > 1) merge_batch_axes(call);
  int64_t useful = useful_threads(call, threads);
  if (useful > 1) {
    run_in_parallel(call, useful);
  } else {
    run_range(call, scratch, 0, call->rows);
  }
  return FERRULE_OK;
}
