/* Attention, for a block of queries and then of keys at a time. Each query has a lane, in which it
 * keeps its largest score so far. Its sums are relative to that, and are rescaled when it grows. */
#pragma once

#include <float.h>

#include "contract.h"
#include "planes.h"
#include "tensors/attention.h"

enum { BLOCK_QUERIES = QUERY_BYTES / SIZE };

typedef struct {
  const attention_job *job;
  int64_t outer, first, count;
  ptrdiff_t vectors;
  char *queries, *sums, *scores; /* lines of QUERY_BYTES */
  vec largest[BLOCK_QUERIES / LANES], total[BLOCK_QUERIES / LANES];
} query_block;

INLINE char *row_of(const query_block *block, const view *of, int64_t row) {
  const int32_t rank = block->job->rank;
  return address_of(of->at) + offset_within(block->outer, rank, of->shape, of->strides) +
         row * of->strides[rank];
}

/* Both b and c are lines of the block. */
static void multiply_lines(const query_block *block, product_tile t, ptrdiff_t rows) {
  t.b_stride = t.c_row = QUERY_BYTES;
  t.panel_stride = PANEL_BYTES;
  t.last_lanes = LANES;
  for (ptrdiff_t v = 0; v < block->vectors; v += ALONG_OUTPUTS.vectors) {
    multiply_strip(product_tiles, t, rows, least_of(block->vectors - v, ALONG_OUTPUTS.vectors));
    t.b += ALONG_OUTPUTS.vectors * VECTOR_BYTES;
    t.c += ALONG_OUTPUTS.vectors * VECTOR_BYTES;
  }
}

static void apply_instructions(const query_block *block, int64_t key, ptrdiff_t keys) {
  const attention_job *job = block->job;
  lane lanes[1 + MAX_SCORE_TERMS] = {{block->scores, QUERY_BYTES, VECTOR_BYTES}};
  for (int32_t i = 1; i <= job->term_count; i++) {
    const view *term = &job->terms[i - 1];
    const ptrdiff_t by_query = term->strides[job->rank], by_key = term->strides[job->rank + 1];
    lanes[i] = (lane){block->scores + i * KEY_BLOCK * QUERY_BYTES, by_key ? QUERY_BYTES : 0,
                      by_query ? VECTOR_BYTES : 0};
    plane_0_0(&(plane){lanes[i].start, row_of(block, term, block->first) + key * by_key,
                       by_key ? keys : 1, QUERY_BYTES, by_key, by_query ? block->count : LANES,
                       SIZE, by_query, 0, 0});
  }
  for (int32_t i = 0; i < job->instruction_count; i++) {
    job->instructions[i].function(&job->instructions[i], lanes, keys, block->count);
  }
}

INLINE void hide_later_keys(const query_block *block, int64_t key, ptrdiff_t keys) {
  for (ptrdiff_t k = most_of(block->first + 1 - key, 0); k < keys; k++) {
    const ptrdiff_t hidden = key + k - block->first;
    for (ptrdiff_t i = 0; i < hidden; i += LANES) {
      char *at = block->scores + k * QUERY_BYTES + i * SIZE;
      store(at, choose(lane_numbers() < (real_bits)(hidden - i), splat(-INFINITY), load(at)));
    }
  }
}

/* Turns the scores of the queries in vector `v` into powers. */
INLINE void weigh_keys(query_block *block, ptrdiff_t v, ptrdiff_t keys, ptrdiff_t summed_lines) {
  char *const scores = block->scores + v * VECTOR_BYTES, *const end = scores + keys * QUERY_BYTES;
  vec largest = block->largest[v], other = largest, total = splat(0);
  for (const char *low = scores, *high = end - QUERY_BYTES; low <= high;
       low += QUERY_BYTES, high -= QUERY_BYTES) {
    largest = at_least(largest, load(low));
    other = at_least(other, load(high));
  }
  largest = at_least(largest, other);
  for (char *at = scores; at < end; at += QUERY_BYTES) {
    const vec power = vector_exp(load(at) - largest);
    store(at, power);
    total += power;
  }
  if (summed_lines && any(largest != block->largest[v])) {
    const vec factor = vector_exp(block->largest[v] - largest);
    char *at = block->sums + v * VECTOR_BYTES;
    for (; summed_lines > 0; summed_lines--, at += QUERY_BYTES) store(at, load(at) * factor);
    block->total[v] *= factor;
  }
  block->total[v] += total;
  block->largest[v] = largest;
}

static void attend_to_keys(query_block *block, int64_t key, ptrdiff_t keys) {
  const attention_job *job = block->job;
  const int32_t rank = job->rank;
  const int64_t width = job->to->shape[rank + 1];
  multiply_lines(block,
                 (product_tile){.a = row_of(block, job->key, key),
                                .b = block->queries,
                                .c = block->scores,
                                .a_row = job->key->strides[rank],
                                .a_stride = job->key->strides[rank + 1],
                                .terms = job->key->shape[rank + 1]},
                 keys);
  if (job->instruction_count) apply_instructions(block, key, keys);
  if (job->is_causal) hide_later_keys(block, key, keys);
  for (ptrdiff_t v = 0; v < block->vectors; v++) weigh_keys(block, v, keys, key ? width : 0);
  multiply_lines(block,
                 (product_tile){.a = row_of(block, job->value, key),
                                .b = block->scores,
                                .c = block->sums,
                                .a_row = job->value->strides[rank + 1],
                                .a_stride = job->value->strides[rank],
                                .terms = keys,
                                .continues = key > 0},
                 width);
}

static void attend(query_block *block) {
  const attention_job *job = block->job;
  const view *query = job->query, *to = job->to;
  const int32_t rank = job->rank;
  const int64_t depth = query->shape[rank + 1], width = to->shape[rank + 1];
  for (int64_t i = 0; block->count % LANES && i < depth; i++) {
    store(block->queries + i * QUERY_BYTES + (block->vectors - 1) * VECTOR_BYTES, splat(0));
  }
  plane_0_0(&(plane){block->queries, row_of(block, query, block->first), depth, QUERY_BYTES,
                     query->strides[rank + 1], block->count, SIZE, query->strides[rank], 0, 0});
  for (ptrdiff_t v = 0; v < block->vectors; v++) {
    block->largest[v] = splat(-BY_KIND(FLT_MAX, DBL_MAX));
    block->total[v] = splat(0);
  }
  int64_t keys = job->key->shape[rank];
  if (job->is_causal) keys = least_of(keys, block->first + block->count);
  for (int64_t key = 0; key < keys; key += KEY_BLOCK) {
    attend_to_keys(block, key, least_of(keys - key, KEY_BLOCK));
  }
  for (ptrdiff_t v = 0; v < block->vectors; v++) {
    /* A total is at least 1, unless all keys are hidden. */
    const vec scale = 1 / at_least(block->total[v], splat(job->allows_none));
    char *at = block->sums + v * VECTOR_BYTES;
    for (int64_t i = 0; i < width; i++, at += QUERY_BYTES) {
      store(at, keys ? load(at) * scale : splat(0));
    }
  }
  plane_0_0(&(plane){row_of(block, to, block->first), block->sums, block->count, to->strides[rank],
                     SIZE, width, to->strides[rank + 1], QUERY_BYTES, 0, 0});
}

static bool attention_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const attention_job *job = untyped;
  query_block block = {.job = job, .queries = scratch};
  block.sums = block.queries + job->query->shape[job->rank + 1] * QUERY_BYTES;
  block.scores = block.sums + job->to->shape[job->rank + 1] * QUERY_BYTES;
  for (int64_t task = first; task < end; task++) {
    block.outer = task / job->query_blocks;
    block.first = task % job->query_blocks * BLOCK_QUERIES;
    block.count = least_of(job->to->shape[job->rank] - block.first, BLOCK_QUERIES);
    block.vectors = parts_of(block.count, LANES);
    attend(&block);
  }
  return true;
}
