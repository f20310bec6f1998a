/* A stage of a tensor variant: its record, its sizes, and its steps bound to them. */
#pragma once

#include "base/bytes.h"
#include "jobs.h"
#include "kernels.h"

/* The parts of a record, which lie within the plan. Sizes and steps are checked when they are
 * bound, since whether they are right depends on the call. */
typedef struct {
  stage_header header;
  uint64_t serial; /* no other stage in the process has it, nor ever will */
  const stage_symbol *symbols;
  const stage_formula *formulas;
  const stage_condition *conditions;
  const stage_port *ports;
  const stage_buffer *buffers;
  const stage_region *regions;
  const int64_t *words, *end; /* the ports' views and the steps */
  const char *data;
  int64_t data_bytes;
  const bytes *forms; /* the first is `data` */
  int64_t form_count;
  const kernel_set *kernels;
} stage;

static inline int64_t port_count(const stage *stage) {
  const stage_header *header = &stage->header;
  return header->inputs + header->slots + header->results + header->updates;
}

/* False if the words are corrupt. `number` is the stage's place in its record. */
bool stage_open(stage *stage, int64_t number, const int64_t *words, int64_t count,
                const bytes *forms, int64_t form_count, const kernel_set *kernels);

/* NULL unless a whole string starts there. */
const char *stage_text(const stage *stage, int64_t offset);

/* Follows the symbols in `values` with so many formulas. False if one overflows. */
bool stage_evaluate(const stage *stage, int64_t *values, int64_t formulas);

ferrule_status fail_corrupt_stage(void) __attribute__((cold));

typedef struct {
  int32_t kind;
  uint64_t need;
  job_kernel *kernel; /* NULL for a scan, rows or exchange step */
  const void *job;
  int64_t tasks, cost; /* roughly, in real32 multiply-adds */
  const char *failure;
} bound_step;

typedef struct {
  char **base, *const *parent;
  int64_t start, stride, count; /* in bytes */
} window;

typedef struct {
  int64_t turns, body, window_count;
  const window *windows;
  const view *condition; /* or NULL */
  bool truth;
} scan_job;

typedef struct {
  const char *record;
  const view *operands;
  const uint64_t *needs;
  void *room; /* for the operands as the region takes them */
  int32_t input_count, operand_count, size_count;
  const int64_t *sizes;
} rows_job;

typedef struct {
  const view *rows;
  int64_t way, own, number;
} exchange_job;

/* Whether the caller's own array can stand in for a port's buffer, if it is laid out alike. */
typedef struct {
  bool is_possible;
  bool is_in_result;     /* an input that a result is a view of */
  bool precedes_failure; /* a result that is written before the last step that may fail */
  bool has_plain_nans;   /* a result as its steps leave it */
} port_loan;

/* One thread's steps for one set of symbols. */
typedef struct {
  uint64_t serial, last_use;
  const int64_t *symbols;
  int64_t first_row; /* of the chunk that is running */
  size_t arena_bytes, scratch_bytes;
  char *arena;            /* that the bases point into */
  char **bases;           /* of each buffer */
  const int64_t *starts;  /* of each buffer in the arena, or -1 */
  const window *windows;  /* of each buffer, with a NULL base unless it is one */
  const view *ports;      /* with a NULL base for one that is not read */
  const port_loan *loans; /* of each port */
  const bound_step *steps;
} bound_stage;

/* From this thread's cache, where it stays while the next few others are bound. */
ferrule_status stage_bind(const stage *stage, const int64_t *symbols, bound_stage **bound);

/* Points its buffers into an arena of `arena_bytes`. */
void stage_place(const stage *stage, bound_stage *bound, char *arena);
