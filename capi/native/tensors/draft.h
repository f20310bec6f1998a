/* A step on its way to becoming a job. */
#pragma once

#include "stage.h"

/* Memory that is handed out from front to back. */
typedef struct {
  char *next, *end;
} supply;

/* NULL if too little is left. */
static inline void *take(supply *from, int64_t count, size_t size) {
  size_t bytes = (count * size + 7) / 8 * 8;
  if (count < 0 || count > from->end - from->next || bytes > (size_t)(from->end - from->next))
    return NULL;
  from->next += bytes;
  return from->next - bytes;
}

typedef struct {
  const stage *stage;
  supply *memory;
  int64_t dtype;
  const view *operands;
  const uint64_t *needs; /* of each operand's buffer */
  int64_t operand_count, parameter_count;
  const int64_t *parameters;
  bool writes_result;       /* the buffer of its first operand is a result's */
  const int64_t *first_row; /* where the job will find that of its chunk */

  /* What preparing finds. */
  bound_step *step;
  int64_t first_written, written_count;
  size_t scratch_bytes;
  const view *overread;    /* an operand whose last vector may reach beyond its buffer, or NULL */
  uint64_t plain_operands; /* a bit for each that it writes with plain NaNs */
} step_draft;
