/* Worker threads for large batches. */
#pragma once

#include <stdint.h>

/* `member` is 0 on the calling thread, and counts the workers from 1. */
typedef void pool_work(void *context, int32_t member);

/* Runs `work` on the calling thread and on up to `helpers` workers, and returns when all who began
 * have finished. Workers may come late or not at all, as when another thread has the pool, so
 * `work` must take tasks from a shared counter until none is left. */
void pool_run(int32_t helpers, pool_work *work, void *context);

typedef struct {
  /* What a thread needs for itself, or NULL if it cannot take part. The caller always can. */
  void *(*join)(void *context);
  /* Does the tasks from `first` up to `end`, in the default floating-point state. */
  void (*work)(void *context, void *own, int64_t first, int64_t end);
  void *context;
  int64_t count;
} pool_tasks;

/* Does all tasks on up to so many threads. Each thread finishes a run of its own before it helps
 * with others: so threads seldom share a counter, and in a time loop each finds its data in its own
 * cache. */
void pool_share(int32_t threads, const pool_tasks *tasks);
