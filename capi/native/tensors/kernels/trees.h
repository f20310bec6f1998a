/* Takes a row through many trees at once, four levels at a time, with no branch on a value.
 * The tables may be corrupt, so whatever leads from one to another is checked. */
#pragma once

#include "tensors/forest.h"
#include "vectors.h"

/* A group of walks fills a vector. So many trees are under way at once. */
enum { WALKS = VECTOR_BYTES / sizeof(uint32_t), TREES_AT_ONCE = 256, PARTIAL_SUMS = 4 };
enum { WALK_GROUPS = TREES_AT_ONCE / WALKS };

typedef uint32_t walks __attribute__((vector_size(VECTOR_BYTES)));

INLINE uint32_t cuts_below(const cut_node *node, any_real x, bool is_wide) {
#if defined(SIMD_AVX512)
  float __attribute__((vector_size(sizeof *node))) singles;
  double __attribute__((vector_size(sizeof *node))) doubles;
  memcpy(&singles, node, sizeof *node), memcpy(&doubles, node, sizeof *node);
  return __builtin_popcount(
      is_wide ? _mm512_mask_cmplt_pd_mask(0x7f, doubles, x.wide - (__typeof__(doubles)){0})
              : _mm512_mask_cmplt_ps_mask(0x7fff, singles, x.single - (__typeof__(singles)){0}));
#else
  uint32_t count = 0;
  UNROLLED for (int half = is_wide ? 4 : 8; half; half /= 2) {
    const uint32_t at = count + half - 1;
    count += (is_wide ? node->doubles[at] < x.wide : node->singles[at] < x.single) * half;
  }
  return count;
#endif
}

/* Level by level, so that no search waits for its last step. */
INLINE bool find_keys(const forest_job *job, const char *row, bool is_wide, uint32_t *keys) {
  const tree_column *columns = (const tree_column *)address_of(job->columns->at);
  const cut_node *cuts = (const cut_node *)address_of(job->cuts->at);
  const uint32_t nodes = job->cuts->shape[0], count = job->columns->shape[0];
  const uint64_t features = job->x->shape[1];
  const int32_t shift = job->column_bits;
  any_real *values = (any_real *)(keys + room_for_keys(shift));
  const size_t size = is_wide ? sizeof(double) : sizeof(float);
  for (uint32_t c = 0; c < count; c++) {
    if ((uint64_t)columns[c].feature >= features) return false;
    any_real x = {0};
    memcpy(&x, row + columns[c].feature * size, size);
    values[c] = x;
    keys[c] = cuts[c].words[LINK] + cuts_below(&cuts[c], x, is_wide);
    if (is_wide ? x.wide != x.wide : x.single != x.single)
      keys[c] = nodes + (columns[c].is_missing_least ? 0 : UINT32_MAX >> shift);
  }
  for (int level = 1; level < job->cut_levels; level++) {
    for (uint32_t c = 0; c < count; c++) {
      const uint32_t at = keys[c];
      if (at < nodes) keys[c] = cuts[at].words[LINK] + cuts_below(&cuts[at], values[c], is_wide);
    }
  }
  for (uint32_t c = 0; c < count; c += WALKS) {
    walks own;
    memcpy(&own, keys + c, sizeof own);
    own = (own - nodes) << shift;
    memcpy(keys + c, &own, sizeof own);
  }
  return true;
}

/* Each of these takes groups of walks through the blocks that start at the words `from`, and gives
 * where they come out. */

static void pass_by_levels(const uint32_t *words, const uint32_t *keys, int32_t column_bits,
                           const walks *from, walks *to, int groups) {
  const uint32_t column_mask = (UINT32_C(1) << column_bits) - 1;
  enum { TOGETHER = WALKS < 8 ? WALKS : 8 };
  for (int first = 0; first < groups * WALKS; first += TOGETHER) {
    size_t at[TOGETHER];
    UNROLLED for (int k = 0; k < TOGETHER; k++) at[k] = ((const uint32_t *)from)[first + k];
    UNROLLED for (int level = 0; level < BLOCK_LEVELS; level++) {
      UNROLLED for (int k = 0; k < TOGETHER; k++) {
        const uint32_t test = words[at[k] + (1 << level) - 1];
        at[k] += (size_t)(keys[test & column_mask] > test) << level;
      }
    }
    UNROLLED for (int k = 0; k < TOGETHER; k++)((uint32_t *)to)[first + k] =
        words[at[k] | LINK] + at[k] % BLOCK_WORDS;
  }
}

#if defined(SIMD_AVX512)
/* Makes all of a block's tests at once. The low bits of each pick its key from the registers. */
INLINE void pass_by_blocks(const uint32_t *words, const uint32_t *keys, bool has_64_keys,
                           const walks *from, walks *to, int groups) {
  __m512i held[LEAST_KEYS / WALKS];
  memcpy(held, keys, sizeof held);
  uint16_t outcomes[TREES_AT_ONCE];
  _Pragma("GCC unroll 2") for (int k = 0; k < groups * WALKS; k++) {
    const uint32_t *block = words + ((const uint32_t *)from)[k];
    __m512i tests;
    memcpy(&tests, block, sizeof tests);
    walks own = (walks)_mm512_permutex2var_epi32(held[0], tests, held[1]);
    if (has_64_keys) {
      const walks is_later = (walks)(((walks)tests & 32) != 0);
      own ^= is_later & (own ^ (walks)_mm512_permutex2var_epi32(held[2], tests, held[3]));
    }
    outcomes[k] = _mm512_cmpgt_epu32_mask((__m512i)own, tests);
    ((uint32_t *)to)[k] = block[LINK];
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

INLINE void pass(const uint32_t *words, const uint32_t *keys, int32_t column_bits,
                 const walks *from, walks *to, int groups) {
#if defined(SIMD_AVX512)
  if (column_bits == 5) pass_by_blocks(words, keys, false, from, to, groups);
  if (column_bits == 6) pass_by_blocks(words, keys, true, from, to, groups);
  if (column_bits <= 6) return;
#endif
  pass_by_levels(words, keys, column_bits, from, to, groups);
}

/* Takes trees from the `first` on to their leaves, so that each of `at` is beyond the blocks. A
 * walk that has got there, or that has no tree, goes through block 0 in vain. */
INLINE bool descend(const forest_job *job, const uint32_t *keys, uint32_t first, walks *at,
                    int groups) {
  const uint32_t *words = (const uint32_t *)address_of(job->blocks->at);
  const uint32_t count = job->blocks->shape[0];
  walks from[WALK_GROUPS], to[WALK_GROUPS], roots;
  UNROLLED for (int k = 0; k < WALKS; k++) roots[k] = first + k;
  for (int group = 0; group < groups; group++, roots += (uint32_t)WALKS)
    from[group] = roots * BLOCK_WORDS & (walks)(roots < (uint32_t)job->trees);
  pass(words, keys, job->column_bits, from, at, groups);
  for (uint32_t depth = 0; depth <= count; depth++) {
    int open[WALK_GROUPS], open_count = 0;
    for (int group = 0; group < groups; group++) {
      const walks is_open = (walks)(at[group] < count);
      from[open_count] = at[group] * BLOCK_WORDS & is_open;
      open[open_count] = group;
      open_count += any(is_open);
    }
    if (!open_count) return true;
    pass(words, keys, job->column_bits, from, to, open_count);
    walks is_left = {0};
    for (int i = 0; i < open_count; i++) {
      walks *own = &at[open[i]];
      *own ^= (walks)(*own < count) & (*own ^ to[i]);
      is_left |= (walks)(*own < count);
    }
    if (!any(is_left)) return true;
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
  if (any(is_beyond)) return false;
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
  uint32_t *keys = (uint32_t *)scratch;
  const int64_t last = least_of(end * FOREST_ROWS, job->to->shape[0]);
  for (int64_t row = first * FOREST_ROWS; row < last; row++) {
    real *sums = (real *)(address_of(job->to->at) + row * job->to->strides[0]);
    for (int64_t i = 0; i < job->to->shape[1]; i++) sums[i] = 0;
    const char *x = address_of(job->x->at) + row * job->x->strides[0];
    const bool is_wide = job->x->dtype == FERRULE_REAL64;
    if (!(is_wide ? find_keys(job, x, true, keys) : find_keys(job, x, false, keys))) return false;
    for (int64_t tree = 0; tree < job->trees; tree += TREES_AT_ONCE) {
      const int trees = least_of(job->trees - tree, TREES_AT_ONCE);
      const int groups = parts_of(trees, WALKS);
      walks at[WALK_GROUPS];
      if (!descend(job, keys, tree, at, groups) || !add_leaves(job, at, trees, sums)) return false;
    }
  }
  return true;
}
