#include "division.h"

#include "base/threads.h"

enum {
  CHUNK_BYTES = 256 << 10,
  LARGE_ROW_BYTES = 2 << 20, /* the steps of one such row keep all threads busy */
  BAND_BYTES = 1 << 20,
  THREAD_COST = 1 << 20
};

static int32_t useful_threads(const stage_header *header, const int64_t *sizes, int32_t threads) {
  /* A region knows its own cost, which the header leaves out. */
  const int64_t cost = header->regions ? INT64_MAX : sizes[header->cost];
  const int64_t worthwhile = threads == 1 ? 1 : cost / THREAD_COST;
  return worthwhile < 2 ? 1 : least_of(worthwhile, threads_for_call(threads));
}

static void give_threads_chunks(division *plan) {
  plan->chunk_threads = plan->step_threads;
  plan->step_threads = 1;
}

static void divide_rows(division *plan, int64_t least_rows, int64_t row_bytes) {
  const int32_t threads = plan->step_threads;
  plan->chunks = parts_of(plan->rows, most_of(least_rows, CHUNK_BYTES / row_bytes));
  if (row_bytes < LARGE_ROW_BYTES || plan->chunks >= 8 * threads) {
    plan->chunks = parts_of(plan->chunks, threads) * threads;
    give_threads_chunks(plan);
  }
  plan->chunk = parts_of(plan->rows, plan->chunks);
  /* Whole register tiles, and whole vectors where they run across rows. */
  const int64_t multiple = plan->chunk >= 48 ? 48 : plan->chunk >= 12 ? 6 : 1;
  plan->chunk = parts_of(plan->chunk, multiple) * multiple;
}

/* Each band repeats some work. A thread of its own is worth more of that than the cache is. */
static void divide_bands(division *plan, int64_t least_rows, int64_t row_bytes) {
  const int32_t threads = plan->step_threads;
  plan->chunks = most_of(plan->rows / most_of(least_rows, BAND_BYTES / row_bytes), 1);
  if (plan->rows / threads >= parts_of(least_rows, 3)) {
    plan->chunks = parts_of(plan->chunks, threads) * threads;
    give_threads_chunks(plan);
  }
  plan->chunk = parts_of(plan->rows, plan->chunks);
}

division divide_call(const stage_header *header, const int64_t *sizes, int32_t threads) {
  division plan = {
      .chunks = 1, .step_threads = useful_threads(header, sizes, threads), .chunk_threads = 1};
  for (int way = 0; way < CUT_COUNT; way++) {
    const stage_cut *cut = &header->cuts[way];
    if (cut->symbol < 0 || sizes[cut->symbol] - cut->margin < 2) continue;
    plan.cut = way;
    plan.rows = sizes[cut->symbol] - cut->margin;
    const int64_t least_rows = least_of(most_of(sizes[cut->least_rows], 1), INT32_MAX);
    (way == CUT_ROWS ? divide_rows : divide_bands)(&plan, least_rows,
                                                   most_of(sizes[cut->row_bytes], 1));
    plan.chunks = parts_of(plan.rows, plan.chunk);
    break;
  }
  return plan;
}
