/* Takes a row through many trees at once, four levels at a time, with no branch on a value.
 * The tables may be corrupt, so whatever leads from one to another is checked. */
#pragma once

#include "tensors/forest.h"
#include "vectors.h"

/* So many walks take a step together, and so many of those groups are under way. */
enum { WALKS = 16, WALK_GROUPS = 16, PARTIAL_SUMS = 4 };

typedef uint32_t walks __attribute__((vector_size(WALKS * sizeof(uint32_t))));

INLINE int cuts_below(const char *node, double x) {
#if defined(SIMD_AVX512)
  double __attribute__((vector_size(64))) cuts;
  memcpy(&cuts, node, sizeof cuts);
  return __builtin_popcount(_mm512_cmplt_pd_mask(cuts, x - (__typeof__(cuts)){0}));
#else
  int count = 0;
  UNROLLED for (int i = 0; i < NODE_CUTS; i++) count += ((const double *)node)[i] < x;
  return count;
#endif
}

INLINE bool find_keys(const forest_job *job, const char *row, uint32_t *keys) {
  const tree_column *columns = (const tree_column *)address_of(job->columns->at);
  const char *cuts = address_of(job->cuts->at);
  const uint64_t nodes = job->cuts->shape[0], features = job->x->shape[1];
  const int64_t count = job->columns->shape[0];
  const int32_t shift = job->column_bits, dtype = job->x->dtype;
  for (int64_t c = 0; c < count; c++) {
    const tree_column column = columns[c];
    if ((uint64_t)column.feature >= features || column.levels > MOST_CUT_LEVELS) return false;
    const double x = dtype == FERRULE_REAL32 ? ((const float *)row)[column.feature]
                                             : ((const double *)row)[column.feature];
    uint64_t rank = 0, first = column.root;
    for (int64_t level = 0, width = 1; level < column.levels; level++, width *= NODE_CUTS) {
      if (first + rank >= nodes) return false;
      rank = rank * NODE_CUTS + cuts_below(cuts + (first + rank) * sizeof(double[NODE_CUTS]), x);
      first += width;
    }
    keys[c] = (x == x ? (uint32_t)rank + 1 : column.is_missing_least ? 0 : UINT32_MAX) << shift;
  }
  return true;
}

/* Each of these takes groups of walks through the blocks `from`, and gives where they come out. */

static void pass_by_levels(const tree_block *blocks, const uint32_t *keys, int32_t column_bits,
                           const walks *from, walks *to, int groups) {
  const uint32_t column_mask = (UINT32_C(1) << column_bits) - 1;
  enum { TOGETHER = 4 };
  for (int first = 0; first < groups * WALKS; first += TOGETHER) {
    const uint32_t *own = (const uint32_t *)from + first;
    size_t exits[TOGETHER] = {0};
    UNROLLED for (int level = 0; level < BLOCK_LEVELS; level++) {
      UNROLLED for (int k = 0; k < TOGETHER; k++) {
        const uint32_t test = blocks[own[k]].tests[(1 << level) - 1 + exits[k]];
        exits[k] += (size_t)(keys[test & column_mask] > test) << level;
      }
    }
    UNROLLED for (int k = 0; k < TOGETHER; k++)((uint32_t *)to)[first + k] =
        blocks[own[k]].link + exits[k];
  }
}

#if defined(SIMD_AVX512)
/* Makes all of a block's tests at once. The low bits of each pick its key from the registers. */
INLINE void pass_by_blocks(const tree_block *blocks, const uint32_t *keys, bool has_64_keys,
                           const walks *from, walks *to, int groups) {
  __m512i held[LEAST_KEYS / WALKS];
  memcpy(held, keys, sizeof held);
  uint16_t outcomes[WALK_GROUPS * WALKS];
  _Pragma("GCC unroll 4") for (int k = 0; k < groups * WALKS; k++) {
    const tree_block *block = &blocks[((const uint32_t *)from)[k]];
    __m512i tests;
    memcpy(&tests, block, sizeof tests);
    walks own = (walks)_mm512_permutex2var_epi32(held[0], tests, held[1]);
    if (has_64_keys) {
      const walks is_later = (walks)(((walks)tests & 32) != 0);
      own ^= is_later & (own ^ (walks)_mm512_permutex2var_epi32(held[2], tests, held[3]));
    }
    outcomes[k] = _mm512_cmpgt_epu32_mask((__m512i)own, tests);
    ((uint32_t *)to)[k] = block->link;
  }
  for (int group = 0; group < groups; group++) {
    uint16_t __attribute__((vector_size(sizeof(walks) / 2))) narrow;
    memcpy(&narrow, outcomes + group * WALKS, sizeof narrow);
    walks passed = __builtin_convertvector(narrow, walks), exits = {0};
    UNROLLED for (int level = 0; level < BLOCK_LEVELS; level++) exits +=
        (passed >> (exits + ((1 << level) - 1)) & 1) << level;
    to[group] += exits;
  }
}
#endif

INLINE void pass(const tree_block *blocks, const uint32_t *keys, int32_t column_bits,
                 const walks *from, walks *to, int groups) {
#if defined(SIMD_AVX512)
  if (column_bits == 5) pass_by_blocks(blocks, keys, false, from, to, groups);
  if (column_bits == 6) pass_by_blocks(blocks, keys, true, from, to, groups);
  if (column_bits <= 6) return;
#endif
  pass_by_levels(blocks, keys, column_bits, from, to, groups);
}

INLINE bool has_any(const walks *mask) {
  uint32_t found = 0;
  for (int at = 0; at < WALKS; at += VECTOR_BYTES / sizeof(uint32_t))
    found |= any(load((const char *)((const uint32_t *)mask + at)));
  return found;
}

/* Leaves each of `at` beyond the blocks. One that has got there goes through block 0 in vain. */
INLINE bool descend(const forest_job *job, const uint32_t *keys, walks *at, int groups) {
  const tree_block *blocks = (const tree_block *)address_of(job->blocks->at);
  const uint32_t count = job->blocks->shape[0];
  for (uint32_t depth = 0; depth <= count; depth++) {
    walks from[WALK_GROUPS], to[WALK_GROUPS];
    int open[WALK_GROUPS], open_count = 0;
    for (int group = 0; group < groups; group++) {
      const walks is_open = (walks)(at[group] < count);
      from[open_count] = at[group] & is_open;
      open[open_count] = group;
      open_count += has_any(&is_open);
    }
    if (!open_count) return true;
    pass(blocks, keys, job->column_bits, from, to, open_count);
    for (int i = 0; i < open_count; i++) {
      walks *own = &at[open[i]];
      *own ^= (walks)(*own < count) & (*own ^ to[i]);
    }
  }
  return false;
}

/* The order of a sum depends on nothing but the number of trees. */
INLINE bool add_leaves(const forest_job *job, walks *at, int trees, real *sums) {
  const uint32_t blocks = job->blocks->shape[0], leaves = job->leaves->shape[0];
  walks is_beyond = {0};
  for (int group = 0; group * WALKS < trees; group++) {
    at[group] -= blocks;
    is_beyond |= (walks)(at[group] >= leaves);
  }
  if (has_any(&is_beyond)) return false;
  const uint32_t *reached = (const uint32_t *)at;
  const real *values = (const real *)address_of(job->leaves->at);
  const int64_t width = job->to->shape[1];
  int tree = 0;
  if (width == 1) {
    real parts[PARTIAL_SUMS] = {0};
    for (; tree + PARTIAL_SUMS <= trees; tree += PARTIAL_SUMS) {
      UNROLLED for (int k = 0; k < PARTIAL_SUMS; k++) parts[k] += values[reached[tree + k]];
    }
    UNROLLED for (int k = 0; k < PARTIAL_SUMS; k++) *sums += parts[k];
  }
  for (; tree < trees; tree++) {
    for (int64_t i = 0; i < width; i++) sums[i] += values[reached[tree] * width + i];
  }
  return true;
}

static bool forest_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const forest_job *job = untyped;
  const walks places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  uint32_t *keys = (uint32_t *)scratch;
  const int64_t last = least_of(end * FOREST_ROWS, job->to->shape[0]);
  for (int64_t row = first * FOREST_ROWS; row < last; row++) {
    real *sums = (real *)(address_of(job->to->at) + row * job->to->strides[0]);
    for (int64_t i = 0; i < job->to->shape[1]; i++) sums[i] = 0;
    if (!find_keys(job, address_of(job->x->at) + row * job->x->strides[0], keys)) return false;
    for (int64_t tree = 0; tree < job->trees; tree += WALK_GROUPS * WALKS) {
      const int trees = least_of(job->trees - tree, WALK_GROUPS * WALKS);
      const int groups = parts_of(trees, WALKS);
      walks at[WALK_GROUPS];
      for (int group = 0; group < groups; group++) {
        const walks own = places + (uint32_t)(tree + group * WALKS);
        at[group] = own & (walks)(own < (uint32_t)job->trees);
      }
      if (!descend(job, keys, at, groups) || !add_leaves(job, at, trees, sums)) return false;
    }
  }
  return true;
}
