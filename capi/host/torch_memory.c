/* glibc gives large freed blocks back to the kernel, so every call of a big model would fault all
 * of its scratch memory in again. mallopt would cure that, but for the host's memory too. Instead,
 * the posix_memalign and free that torch's libc10 imports are pointed at a cache of large blocks.
 * They are ordinary malloc blocks throughout, so it is harmless if one is freed by another path. */
#include "torch_memory.h"

#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "for_python.h"
#include "libraries.h"

enum { SMALLEST_BLOCK = 128 * 1024, MOST_BLOCKS = 256 };

typedef struct {
  void *memory;
  size_t size;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block kept[MOST_BLOCKS]; /* oldest first */
static int kept_count;
static size_t kept_bytes, most_kept_bytes, used_bytes, peak_used_bytes;

static block take(int index) {
  block taken = kept[index];
  memmove(&kept[index], &kept[index + 1], (size_t)(--kept_count - index) * sizeof(block));
  kept_bytes -= taken.size;
  return taken;
}

static int best_fit(size_t alignment, size_t size) {
  int best = -1;
  for (int index = kept_count - 1; index >= 0; index--) { /* The newest may still be in cache. */
    block candidate = kept[index];
    bool fits = candidate.size >= size && candidate.size / 2 <= size &&
                (uintptr_t)candidate.memory % alignment == 0;
    if (fits && (best < 0 || candidate.size < kept[best].size)) best = index;
  }
  return best;
}

static void drop_all(void) {
  while (kept_count > 0) free(take(kept_count - 1).memory);
}

static int allocate_afresh(void **memory, size_t alignment, size_t size) {
  /* With room to spare, so that the block still fits when an edge count grows a little. */
  if (size < SIZE_MAX / 2 && posix_memalign(memory, alignment, size + size / 16) == 0) return 0;
  drop_all();
  return posix_memalign(memory, alignment, size);
}

static int allocate(void **memory, size_t alignment, size_t size) {
  if (size < SMALLEST_BLOCK) return posix_memalign(memory, alignment, size);
  pthread_mutex_lock(&lock);
  int index = best_fit(alignment, size), failure = 0;
  if (index >= 0) {
    *memory = take(index).memory;
  } else {
    failure = allocate_afresh(memory, alignment, size);
  }
  if (!failure) used_bytes += malloc_usable_size(*memory);
  if (used_bytes > peak_used_bytes) peak_used_bytes = used_bytes;
  /* Sizes that are no longer asked for must not pile up. */
  while (kept_count > 0 && used_bytes + kept_bytes > peak_used_bytes + peak_used_bytes / 2) {
    free(take(0).memory);
  }
  pthread_mutex_unlock(&lock);
  return failure;
}

static void release(void *memory) {
  size_t size = malloc_usable_size(memory);
  if (size >= SMALLEST_BLOCK) {
    pthread_mutex_lock(&lock);
    used_bytes -= size < used_bytes ? size : used_bytes; /* It may be older than the cache. */
    if (size <= most_kept_bytes) {
      while (kept_count == MOST_BLOCKS || kept_bytes + size > most_kept_bytes) free(take(0).memory);
      kept[kept_count++] = (block){memory, size};
      kept_bytes += size;
      memory = NULL;
    }
    pthread_mutex_unlock(&lock);
  }
  free(memory);
}

void torch_memory_trim(void) {
  pthread_mutex_lock(&lock);
  drop_all();
  peak_used_bytes = used_bytes;
  pthread_mutex_unlock(&lock);
}

static void *choose_cache(const char *name, void *current, void *unused) {
  (void)unused;
  if (strcmp(name, "posix_memalign") == 0) return allocate;
  return strcmp(name, "free") == 0 ? release : current;
}

void ferrule_internal_keep_torch_memory(size_t most_bytes) {
  most_kept_bytes = most_bytes;
  library each;
  for (size_t position = 0; library_at(position, &each); position++) {
    const char *file = strrchr(each.path, '/');
    if (file && strcmp(file, "/libc10.so") == 0) library_rebind(&each, choose_cache, NULL);
  }
}
