#include "read_only.h"

#include <pthread.h>

#include "base/array.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static read_only_range *ranges;
static _Atomic bool was_used;

void read_only_add(read_only_range *range, const ferrule_array *array) {
  range->start = (uintptr_t)array->data;
  range->end = range->start + dtype_size(array->dtype);
  for (int32_t axis = 0; axis < array->rank; axis++) {
    int64_t reach = (array->shape[axis] - 1) * array->strides[axis];
    *(reach < 0 ? &range->start : &range->end) += (uintptr_t)reach;
  }
  if (!array_elements(array)) range->end = range->start;
  was_used = true;
  pthread_mutex_lock(&lock);
  range->next = ranges;
  range->link = &ranges;
  if (ranges) ranges->link = &range->next;
  ranges = range;
  pthread_mutex_unlock(&lock);
}

void read_only_remove(read_only_range *range) {
  pthread_mutex_lock(&lock);
  *range->link = range->next;
  if (range->next) range->next->link = range->link;
  pthread_mutex_unlock(&lock);
}

bool read_only_holds(const void *address) {
  if (!was_used) return false;
  pthread_mutex_lock(&lock);
  read_only_range *range = ranges;
  while (range && ((uintptr_t)address < range->start || (uintptr_t)address >= range->end)) {
    range = range->next;
  }
  pthread_mutex_unlock(&lock);
  return range != NULL;
}
