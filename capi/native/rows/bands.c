/* A scatter by the index that sorts the rows writes only its own chunk's targets. Any other adds in
 * the order of the chunks: with several threads its rows wait in a ring until their turn. */
#include "bands.h"

#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "base/error.h"
#include "base/threads.h"
#include "fpguard.h"
#include "pool.h"
#include "workspace.h"

enum { THREAD_COST = 1 << 20, RING_PER_THREAD = 3, MAX_RING = 256, KEPT_INDICES = 8 };

typedef struct {
  const region_call *call;
  const bound_domain *domain;
  const sweep_step *steps, *end;
  uint32_t order;
  size_t line_bytes, held_bytes;

  char *ring; /* or NULL, if no rows have to wait */
  int32_t ring_size;
  size_t waiting_bytes; /* for one chunk */
  _Alignas(64) atomic_int taken;
  _Alignas(64) atomic_int added;
  atomic_bool is_adding;
  atomic_int finished[MAX_RING]; /* one more than the number of the chunk that waits there */
} band_run;

static bool is_wanted(const region_call *call, const sweep_step *step) {
  return (step->needs[0] & call->wanted[0]) | (step->needs[1] & call->wanted[1]);
}

static bool is_scatter(const band_run *run, const sweep_step *step, bool by_order) {
  return step->kind == SWEEP_SCATTER && (step->index == run->order) == by_order &&
         is_wanted(run->call, step);
}

static const int64_t *index_of(const region_call *call, const sweep_step *step) {
  return (const int64_t *)call->operands[call->parts.indices[step->index].operand].data;
}

/* `start` is NULL for a result that nobody wants. */
static moved_rows rows_of(const region_call *call, const sweep_step *step) {
  const region_array *array = &call->parts.arrays[step->array];
  const bound_domain *domain = &call->domains[array->domain];
  char *start = array->is_table ? domain->tables + array->place * call->size * domain->rows
                                : call->operands[array->place].data;
  return (moved_rows){start ? start + step->column * call->size : NULL, array->width * call->size,
                      NULL};
}

/* The bytes of a row that a step moves, in all of its tiles. */
static ptrdiff_t moved_bytes(const region_call *call, const sweep_step *step) {
  return ((ptrdiff_t)step->count + step->depth) * call->size;
}

static void clear(const region_call *call, const sweep_step *step, int32_t first, int32_t end) {
  moved_rows table = rows_of(call, step);
  for (int32_t row = first; row < end; row++) {
    memset(table.start + row * table.stride, 0, moved_bytes(call, step));
  }
}

/* One block of a chunk. */
typedef struct {
  block block;
  const chunk *chunk;
  int32_t number; /* within the chunk */
  char *held, *waiting;
  /* Its rows' numbers in their domain, and in the chunk. */
  int32_t own[MAX_BLOCK_ROWS], places[MAX_BLOCK_ROWS];
  /* The rows that the latest indices name. Any step finds room for its own. */
  uint32_t index_count, indices[KEPT_INDICES + MAX_TILE_MOVES];
  int32_t named[KEPT_INDICES + MAX_TILE_MOVES][MAX_BLOCK_ROWS];
} block_run;

static const int32_t *row_numbers(const region_call *call, const sweep_step *step, block_run *at) {
  static const int32_t zeros[MAX_BLOCK_ROWS];
  if (step->index == OWN_ROWS) return at->own;
  if (step->index == FIRST_ROW) return zeros;
  for (uint32_t i = 0; i < at->index_count; i++) {
    if (at->indices[i] == step->index) return at->named[i];
  }
  const int64_t *index = index_of(call, step);
  int32_t *named = at->named[at->index_count];
  at->indices[at->index_count++] = step->index;
  for (int32_t r = 0; r < call->block_rows; r++) named[r] = (int32_t)index[at->own[r]];
  return named;
}

static size_t waiting_bytes(const band_run *run, const sweep_step *step) {
  return ((size_t)step->count + step->depth) * LINE_BYTES * run->domain->order.most_blocks;
}

/* A scatter whose rows have to wait becomes a store. */
static bound_move bind_move(const band_run *run, const sweep_step *step, block_run *at) {
  if (at->waiting && is_scatter(run, step, false)) {
    const moved_rows rows = {at->waiting, moved_bytes(run->call, step), at->places};
    at->waiting += waiting_bytes(run, step);
    return (bound_move){SWEEP_STORE, rows};
  }
  bound_move bound = {step->kind, rows_of(run->call, step)};
  bound.rows.numbers = row_numbers(run->call, step, at);
  return bound;
}

static void move(const band_run *run, const sweep_step *step, block_run *at) {
  const sweep_kernels *kernels = run->call->kernels;
  const bound_move bound = bind_move(run, step, at);
  if (!bound.rows.start) return;
  if (bound.kind == SWEEP_GATHER) kernels->gather(step, &at->block, &bound.rows);
  if (bound.kind == SWEEP_STORE) kernels->store(step, &at->block, &bound.rows);
  if (bound.kind == SWEEP_SCATTER) kernels->scatter(step, &at->block, &bound.rows);
  if (bound.kind == SWEEP_CHOSEN) kernels->chosen(step, &at->block, &bound.rows);
}

static void run_tiles(const band_run *run, const sweep_step *tiles, block_run *at) {
  bound_move moves[MAX_TILE_MOVES], *next = moves;
  for (const sweep_step *step = tiles + 1; step <= tiles + tiles->count; step++) {
    if (step->kind == SWEEP_ITEMS) continue;
    *next = bind_move(run, step, at);
    if (!next++->rows.start) return;
  }
  run->call->kernels->tiles(tiles, &at->block, moves);
}

/* Each group of lines that is put aside lies block after block. */
static char *aside(const band_run *run, const sweep_step *step, const block_run *at) {
  const row_order *order = &run->domain->order;
  size_t blocks = step->op ? order->most_blocks : order->chunks[order->chunk_count].first_block;
  size_t number = at->number + (step->op ? 0 : at->chunk->first_block);
  return (step->op ? at->held : run->domain->kept) +
         (step->column * blocks + number * step->count) * LINE_BYTES;
}

/* Runs the steps up to the next barrier, and returns that. */
static const sweep_step *run_phase(const band_run *run, const sweep_step *step, block_run *at) {
  const sweep_kernels *kernels = run->call->kernels;
  for (; step < run->end && step->kind != SWEEP_BARRIER; step++) {
    if (!is_wanted(run->call, step)) continue;
    if (at->index_count > KEPT_INDICES) at->index_count = 0;
    switch (step->kind) {
      case SWEEP_DENSE:
        kernels->dense(step, &at->block);
        break;
      case SWEEP_SUMS:
        kernels->sums(step, &at->block);
        break;
      case SWEEP_MAP:
        kernels->map(step, &at->block);
        break;
      case SWEEP_SAVE:
        kernels->save(step, &at->block, aside(run, step, at));
        break;
      case SWEEP_RESTORE:
        kernels->restore(step, &at->block, aside(run, step, at));
        break;
      case SWEEP_PIECES:
        if (kernels->pieces(step, &at->block)) step += step->repeats;
        break;
      case SWEEP_TILES:
        run_tiles(run, step, at);
        step += step->count;
        break;
      default:
        move(run, step, at);
    }
  }
  return step;
}

static char *waiting_rows(const band_run *run, int32_t number) {
  return run->ring ? run->ring + number % run->ring_size * run->waiting_bytes : NULL;
}

static void run_chunk(const band_run *run, int32_t number, char *lines) {
  const region_call *call = run->call;
  const int32_t *numbers = run->domain->order.numbers;
  const chunk *own = &run->domain->order.chunks[number], *next = own + 1;
  for (const sweep_step *step = run->steps; step < run->end; step++) {
    if (is_scatter(run, step, true)) clear(call, step, own->first_target, next->first_target);
  }
  if (own->first_row == next->first_row) return;
  block_run at;
  at.block = (block){(const char *)call->forms->data, call->forms, lines, 0};
  at.chunk = own;
  at.held = lines + run->line_bytes;
  char *waiting = waiting_rows(run, number);
  for (const sweep_step *step = run->steps, *barrier = step; step < run->end; step = barrier + 1) {
    for (at.number = 0; at.number < next->first_block - own->first_block; at.number++) {
      int32_t first = own->first_row + at.number * call->block_rows, left = next->first_row - first;
      at.block.rows = left < call->block_rows ? left : call->block_rows;
      for (int32_t r = 0; r < call->block_rows; r++) {
        int32_t row = first + (r < left ? r : left - 1);
        at.own[r] = numbers ? numbers[row] : row;
        at.places[r] = at.number * call->block_rows + r;
      }
      at.index_count = 0;
      at.waiting = waiting;
      barrier = run_phase(run, step, &at);
    }
    waiting = at.waiting;
  }
}

static void add_waiting_rows(const band_run *run, int32_t number) {
  const region_call *call = run->call;
  const row_order *order = &run->domain->order;
  const int32_t first = order->chunks[number].first_row, end = order->chunks[number + 1].first_row;
  const char *waiting = waiting_rows(run, number);
  for (const sweep_step *step = run->steps; step < run->end; step++) {
    if (!is_scatter(run, step, false)) continue;
    const moved_rows table = rows_of(call, step);
    const int64_t *index = index_of(call, step);
    const ptrdiff_t bytes = moved_bytes(call, step);
    for (int32_t row = first; row < end; row++) {
      int64_t target = index[order->numbers ? order->numbers[row] : row];
      call->kernels->add_row(table.start + target * table.stride, waiting + (row - first) * bytes,
                             bytes);
    }
    waiting += waiting_bytes(run, step);
  }
}

static bool is_turn_ready(band_run *run) {
  int32_t turn = run->added;
  return run->finished[turn % run->ring_size] == turn + 1;
}

static void add_ready_chunks(band_run *run) {
  while (is_turn_ready(run) && !atomic_exchange(&run->is_adding, true)) {
    for (; is_turn_ready(run); run->added++) add_waiting_rows(run, run->added);
    run->is_adding = false;
  }
}

static char *reserve_lines(const band_run *run) {
  return workspace_buffer(&thread_workspace, BUFFER_LINES, run->line_bytes + run->held_bytes);
}

static void take_chunks(void *context, int32_t member) {
  (void)member;
  band_run *run = context;
  char *lines = reserve_lines(run);
  if (!lines) return; /* Only a worker can lack them, and the caller then does its share. */
  fp_state before = fp_enter();
  run->call->kernels->prepare(lines);
  for (int32_t number; (number = run->taken++) < run->domain->order.chunk_count;) {
    while (run->ring && number - run->added >= run->ring_size) sched_yield();
    run_chunk(run, number, lines);
    if (!run->ring) continue;
    run->finished[number % run->ring_size] = number + 1;
    add_ready_chunks(run);
  }
  fp_leave(before);
}

static int32_t useful_threads(const band_run *run, const region_band *band) {
  int64_t useful = (int64_t)band->row_cost * run->domain->rows / THREAD_COST;
  if (useful > run->domain->order.chunk_count) useful = run->domain->order.chunk_count;
  if (useful < 2 || run->call->threads == 1) return 1;
  int32_t allowed = threads_for_call(run->call->threads);
  return useful < allowed ? useful : allowed;
}

ferrule_status run_band(const region_call *call, const region_band *band) {
  const bound_domain *domain = &call->domains[band->domain];
  band_run run = {.call = call,
                  .domain = domain,
                  .steps = call->parts.steps + band->first_step,
                  .end = call->parts.steps + band->first_step + band->step_count,
                  .order = call->parts.domains[band->domain].order,
                  .line_bytes = (size_t)call->parts.header->line_count * LINE_BYTES,
                  .held_bytes = (size_t)band->held_lines * LINE_BYTES * domain->order.most_blocks};
  bool has_work = false;
  for (const sweep_step *step = run.steps; step < run.end; step++) {
    has_work |= is_wanted(call, step);
    if (!is_scatter(&run, step, false)) continue;
    clear(call, step, 0, call->domains[call->parts.arrays[step->array].domain].rows);
    if (__builtin_add_overflow(run.waiting_bytes, waiting_bytes(&run, step), &run.waiting_bytes)) {
      return fail_memory();
    }
  }
  if (!has_work) return FERRULE_OK;
  if (!reserve_lines(&run)) return fail_memory();
  int32_t threads = useful_threads(&run, band);
  if (threads > 1 && run.waiting_bytes) {
    size_t bytes;
    run.ring_size = threads < MAX_RING / RING_PER_THREAD ? threads * RING_PER_THREAD : MAX_RING;
    if (!__builtin_mul_overflow(run.waiting_bytes, run.ring_size, &bytes)) {
      run.ring = workspace_buffer(&thread_workspace, BUFFER_RING, bytes);
    }
    if (!run.ring) threads = 1;
  }
  if (threads > 1) {
    pool_run(threads - 1, take_chunks, &run);
  } else {
    take_chunks(&run, 0);
  }
  return FERRULE_OK;
}
