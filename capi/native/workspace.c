#include "workspace.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"

_Thread_local workspace thread_workspace;

static pthread_key_t at_thread_exit;
static int has_key;

static void release(void *pointer) {
  workspace *space = pointer;
  for (int i = 0; i < BUFFER_COUNT; i++) free(space->buffers[i].start);
  *space = (workspace){0};
}

void workspace_replace(workspace *space, const workspace *former) {
  release(space);
  *space = *former;
}

static void create_key(void) { has_key = pthread_key_create(&at_thread_exit, release) == 0; }

void *workspace_grow(workspace *space, int which, size_t size) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_key);
  if (has_key) pthread_setspecific(at_thread_exit, space);

  /* A potential's edges change at every step, and must not bring page faults each time. */
  if (which == BUFFER_ARENA && space->buffers[which].size) size += size / 8;
  void *start = allocate_aligned(size);
  if (!start) return NULL;
  /* Spare lanes compute on whatever they find, and stray bits may be slow subnormal numbers. */
  if (which == BUFFER_SCRATCH || which == BUFFER_TILES) memset(start, 0, size);
  free(space->buffers[which].start);
  space->buffers[which] = (buffer){start, size};
  return start;
}
