#include "sorting.h"

#include <string.h>

#include "format.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, FEW_ENTRIES = 24 };

typedef struct {
  int64_t key, index;
} sort_entry;

/* An integer that orders as the element does, with both zeros alike and NaN last. */
static inline int64_t key_of(const char *element, int32_t dtype) {
  if (dtype == FERRULE_INT64) return *(const int64_t *)element;
  double value = dtype == FERRULE_REAL32 ? *(const float *)element : *(const double *)element;
  int64_t key;
  memcpy(&key, &value, sizeof key);
  const int64_t sign = key >> 63;
  return value != value ? INT64_MAX : ((key & INT64_MAX) ^ sign) - sign;
}

/* The indices of the ranks from `first` up to `end` go to `target`. */
typedef struct {
  int64_t first, end;
  char *target;
  ptrdiff_t step;
} wanted_ranks;

static void insertion_sort(sort_entry *entries, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    const sort_entry next = entries[i];
    int64_t at = i;
    for (; at > 0 && entries[at - 1].key > next.key; at--) entries[at] = entries[at - 1];
    entries[at] = next;
  }
}

/* Sorts the entries from `first` up to `end` by the leading digit in which they differ, and goes on
 * only with the digits that hold a wanted rank. So one rank takes time in proportion to the count.
 */
static void sort_entries(const wanted_ranks *wanted, sort_entry *entries, sort_entry *spare,
                         int64_t first, int64_t end) {
  if (end - first <= FEW_ENTRIES) insertion_sort(entries + first, end - first);
  int64_t least = entries[first].key, most = least;
  for (int64_t i = first; end - first > FEW_ENTRIES && i < end; i++) {
    least = least_of(least, entries[i].key), most = most_of(most, entries[i].key);
  }
  if (least == most) {
    const wanted_ranks own = *wanted;
    for (int64_t i = most_of(first, own.first); i < least_of(end, own.end); i++) {
      *(int64_t *)(own.target + (i - own.first) * own.step) = entries[i].index;
    }
    return;
  }
  const uint64_t range = (uint64_t)most - least;
  const int digit_bits = least_of(DIGIT_BITS, 62 - __builtin_clzll(end - first));
  const int shift = most_of(64 - __builtin_clzll(range) - digit_bits, 0),
            last_digit = range >> shift;
#define DIGIT_OF(entry) (((uint64_t)(entry).key - least) >> shift)
  int64_t places[DIGITS + 1];
  memset(places, 0, (last_digit + 2) * sizeof *places);
  places[0] = first;
  for (int64_t i = first; i < end; i++) places[DIGIT_OF(entries[i]) + 1]++;
  for (int digit = 0; digit < last_digit; digit++) places[digit + 1] += places[digit];
  for (int64_t i = first; i < end; i++) spare[places[DIGIT_OF(entries[i])]++] = entries[i];
#undef DIGIT_OF
  for (int digit = 0; digit <= last_digit && first < wanted->end; first = places[digit++]) {
    if (places[digit] > most_of(first, wanted->first))
      sort_entries(wanted, spare, entries, first, places[digit]);
  }
}

/* As for the places of a mask. False, with nothing written, unless all integers are 0 or 1. */
static bool sort_truths(wanted_ranks wanted, const char *source, int64_t length, ptrdiff_t step,
                        bool descends) {
  uint64_t all_bits = 0, ones = 0;
  for (int64_t i = 0; i < length; i++) {
    const uint64_t value = *(const uint64_t *)(source + i * step);
    all_bits |= value, ones += value;
  }
  if (all_bits > 1) return false;
  /* There is no branch on a value. Each index is stored, if only in a place that none reads. */
  int64_t unwanted, early = 0, late = descends ? ones : length - ones;
  for (int64_t i = 0; i < length; i++) {
    const int64_t is_late = *(const int64_t *)(source + i * step) ^ descends;
    const uint64_t rank = early + ((late - early) & -is_late) - wanted.first;
    const uintptr_t is_wanted = -(uintptr_t)(rank < (uint64_t)(wanted.end - wanted.first));
    const uintptr_t place = (uintptr_t)wanted.target + rank * wanted.step;
    *(int64_t *)((place & is_wanted) | ((uintptr_t)&unwanted & ~is_wanted)) = i;
    early += 1 - is_late, late += is_late;
  }
  return true;
}

bool radix_sort_run(const void *untyped, int64_t first, int64_t end, char *scratch) {
  const sort_job *job = untyped;
  const view *to = job->to, *from = job->from;
  const int32_t last = to->rank - 1, dtype = from->dtype;
  const int64_t length = from->shape[last], step = from->strides[last],
                flip = -(int64_t)job->descends;
  sort_entry *entries = (sort_entry *)scratch;
  for (int64_t task = first; task < end; task++) {
    const char *source = address_of(from->at) + offset_within(task, last, to->shape, from->strides);
    char *target = address_of(to->at) + offset_within(task, last, to->shape, to->strides);
    const wanted_ranks wanted = {job->first_rank, job->first_rank + to->shape[last], target,
                                 to->strides[last]};
    if (dtype == FERRULE_INT64 && sort_truths(wanted, source, length, step, job->descends))
      continue;
    for (int64_t i = 0; i < length; i++) {
      entries[i] = (sort_entry){key_of(source + i * step, dtype) ^ flip, i};
    }
    sort_entries(&wanted, entries, entries + length, 0, length);
  }
  return true;
}
