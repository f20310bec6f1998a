/* Each thread's buffers. They only grow, and are freed when the thread ends. */
#pragma once

#include <stddef.h>

enum { BUFFER_BINDINGS, BUFFER_SCRATCH, BUFFER_STAGING, BUFFER_COUNT };

typedef struct {
  char *start;
  size_t size;
} buffer;

typedef struct {
  buffer buffers[BUFFER_COUNT];
} workspace;

extern _Thread_local workspace thread_workspace;

void *workspace_grow(workspace *space, int which, size_t size);

/* At least `size` bytes, which is not 0, aligned for any vector; or NULL. Growing loses what the
 * buffer held. */
static inline void *workspace_buffer(workspace *space, int which, size_t size) {
  buffer *held = &space->buffers[which];
  return __builtin_expect(held->size >= size, 1) ? held->start : workspace_grow(space, which, size);
}
