/* The attention step, whose scores never leave the first cache. */
#pragma once

#include "jobs.h"

enum {
  QUERY_BYTES = 256, /* a task has so many queries, one in each lane, whatever the kernel set */
  KEY_BLOCK = 96,    /* whose scores it holds at a time */
  MAX_SCORE_TERMS = 8
};

typedef struct {
  const view *to, *query, *key, *value;
  const view *terms; /* what the instructions combine with the scores, which are slot 0 */
  int32_t term_count, instruction_count;
  const map_instruction *instructions;
  int32_t rank; /* of the batch axes */
  int64_t query_blocks;
  bool is_causal, allows_none;
} attention_job;

/* In lines of QUERY_BYTES: the queries, the sums, the scores and each term. */
static inline int64_t attention_scratch_lines(const attention_job *job) {
  const int32_t last = job->rank + 1;
  return job->query->shape[last] + job->to->shape[last] + (1 + job->term_count) * KEY_BLOCK;
}
