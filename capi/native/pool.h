/* Worker threads for large batches. */
#pragma once

#include <stdint.h>

/* `member` is 0 on the calling thread, and counts the workers from 1. */
typedef void pool_work(void *context, int32_t member);

/* Runs `work` on the calling thread and on up to `helpers` workers, and returns when all who began
 * have finished. Workers may come late or not at all, as when another thread has the pool, so
 * `work` must take tasks from a shared counter until none is left. */
void pool_run(int32_t helpers, pool_work *work, void *context);
