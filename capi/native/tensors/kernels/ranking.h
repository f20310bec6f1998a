/* Sorts lines side by side, one in each lane, with no branch on their values. */
#pragma once

#include "planes.h"

/* Equal keys go by their indices, which makes any way of sorting stable. */
typedef struct {
  integers key, index;
} ranked;

enum { RANKING_STRIP = 64 }; /* elements of each line that are fetched at once */

INLINE integers either(integers mask, integers yes, integers no) {
  return SIGNED(choose(mask, (vec)yes, (vec)no));
}

/* Integers that order as the elements do, with both zeros alike and NaN last. */
INLINE integers keys_of(const sort_job *job, vec x) {
  integers keys = SIGNED(x);
  if (job->from->dtype != FERRULE_INT64) {
    keys = SIGNED(choose(x == x, x + 0, splat(NAN)));
    keys ^= SIGNED((bits)(keys < 0) >> 1);
  }
  return keys ^ -(int)job->descends;
}

INLINE void put_in_order(ranked *first, ranked *second) {
  const ranked a = *first, b = *second;
  const integers swaps = (b.key < a.key) | ((b.key == a.key) & (b.index < a.index));
  *first = (ranked){either(swaps, b.key, a.key), either(swaps, b.index, a.index)};
  *second = (ranked){either(swaps, a.key, b.key), either(swaps, a.index, b.index)};
}

/* Batcher's merge exchange, which takes any count. */
static void sort_by_network(ranked *entries, ptrdiff_t count) {
  ptrdiff_t top = 1;
  while (2 * top < count) top *= 2;
  for (ptrdiff_t run = top; run > 0; run /= 2) {
    for (ptrdiff_t span = 2 * top; span > run; span /= 2) {
      const ptrdiff_t offset = span > top ? 0 : run, distance = span > top ? run : span - run;
      /* It visits every i whose bit `run` is that of `offset`. */
      for (ptrdiff_t i = offset; i + distance < count; i = (((i | run) + 1) & ~run) | offset) {
        put_in_order(&entries[i], &entries[i + distance]);
      }
    }
  }
}

/* Puts a later element among the sorted ones, and drops the last. */
INLINE void insert(ranked *sorted, ptrdiff_t count, ranked next) {
  ranked here = sorted[count - 1];
  integers is_before = next.key < here.key;
  if (!any(is_before)) return;
  for (ptrdiff_t i = count - 1;; i--) {
    here =
        (ranked){either(is_before, next.key, here.key), either(is_before, next.index, here.index)};
    if (i == 0) break;
    const ranked former = sorted[i - 1];
    is_before = next.key < former.key;
    sorted[i] = (ranked){either(is_before, former.key, here.key),
                         either(is_before, former.index, here.index)};
    here = former;
  }
  sorted[0] = here;
}

static void rank_lines(const sort_job *job, ranked *sorted, const char *source, ptrdiff_t lines) {
  const view *from = job->from;
  const ptrdiff_t length = from->shape[from->rank - 1], step = from->strides[from->rank - 1];
  const ptrdiff_t kept = job->kept;
  vec strip[RANKING_STRIP];
  for (ptrdiff_t start = 0; start < length; start += RANKING_STRIP) {
    const ptrdiff_t count = least_of(length - start, RANKING_STRIP);
    if (lines < LANES) memset(strip, 0, count * VECTOR_BYTES);
    plane_0_0(&(plane){(char *)strip, source + start * step, count, VECTOR_BYTES, step, lines, SIZE,
                       job->lines.from_step, 0, 0});
    for (ptrdiff_t i = start; i < start + count; i++) {
      const ranked next = {keys_of(job, strip[i - start]), SIGNED((bits){0} + (real_bits)i)};
      if (i < kept) {
        sorted[i] = next;
        if (i + 1 == kept) sort_by_network(sorted, kept);
      } else {
        insert(sorted, kept, next);
      }
    }
  }
}

/* Where the first in order lies in a line of adjacent elements, which has at least LANES. */
static int64_t place_of_first(const sort_job *job, const char *line, ptrdiff_t length) {
  ranked best = {keys_of(job, load(line)), SIGNED(lane_numbers())};
  for (ptrdiff_t next = LANES; next < length; next += LANES) {
    const ptrdiff_t i = least_of(next, length - LANES);
    const integers keys = keys_of(job, load(line + i * SIZE)), is_before = keys < best.key;
    best = (ranked){either(is_before, keys, best.key),
                    either(is_before, SIGNED(lane_numbers() + (real_bits)i), best.index)};
  }
  int first = 0;
  for (int lane = 1; lane < LANES; lane++) {
    const bool is_tied = best.key[lane] == best.key[first];
    if (is_tied ? best.index[lane] < best.index[first] : best.key[lane] < best.key[first])
      first = lane;
  }
  return best.index[first];
}

/* Lines side by side would be transposed first, and might leave lanes idle. */
static bool is_better_along_lines(const sort_job *job) {
  const int64_t length = job->from->shape[job->from->rank - 1];
  const bool is_long = length >= (job->lines.count < LANES / 2 ? 2 : 16) * LANES;
  return job->kept == 1 && is_long && job->from->strides[job->from->rank - 1] == SIZE;
}

static bool ranking_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const sort_job *job = untyped;
  const ptrdiff_t count = job->to->shape[job->to->rank - 1],
                  step = job->to->strides[job->to->rank - 1];
  const ranked *wanted = (ranked *)scratch + job->first_rank;
  for (int64_t task = first; task < end; task++) {
    const line_group group = find_line_group(&job->lines, job->to, job->from, task);
    if (is_better_along_lines(job)) {
      for (ptrdiff_t line = 0; line < group.count; line++) {
        *(int64_t *)(group.to + line * job->lines.to_step) = place_of_first(
            job, group.from + line * job->lines.from_step, job->from->shape[job->from->rank - 1]);
      }
      continue;
    }
    rank_lines(job, (ranked *)scratch, group.from, group.count);
    for (ptrdiff_t line = 0; line < group.count; line++) {
      char *target = group.to + line * job->lines.to_step;
      for (ptrdiff_t i = 0; i < count; i++) *(int64_t *)(target + i * step) = wanted[i].index[line];
    }
  }
  return true;
}
