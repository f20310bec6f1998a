/* Each thread's buffers. They grow until `workspace_trim`, and are freed when the thread ends. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
  BUFFER_BINDINGS,
  BUFFER_ROW, /* a call of one row, which has no time for `workspace_enter` */
  BUFFER_SCRATCH,
  BUFFER_STAGING,
  BUFFER_ARENA,  /* a tensor variant's buffers */
  BUFFER_TILES,  /* one task of one of its steps */
  BUFFER_ORDERS, /* a region's sorted rows */
  BUFFER_TABLES, /* its tables and kept lines */
  BUFFER_RING,   /* rows that wait to be scattered */
  BUFFER_LINES,  /* one chunk of one of its bands */
  BUFFER_BOUND,  /* the first of those that hold its steps, bound to recent sizes */
  BOUND_BUFFERS = 16,
  BUFFER_COUNT = BUFFER_BOUND + BOUND_BUFFERS
};

typedef struct {
  char *start;
  size_t size;
} buffer;

typedef struct {
  buffer buffers[BUFFER_COUNT];
  uint64_t uses; /* of bound steps, to tell which are the oldest */
} workspace;

extern _Thread_local workspace thread_workspace;

/* Frees its buffers, and gives it those that were taken from it earlier. */
void workspace_replace(workspace *space, const workspace *former);

/* A host thread's buffers, and those of the pool's workers, stay from here until it leaves. These
 * two may nest. The bindings, the one row and the bound steps always stay. */
void workspace_enter(void);
void workspace_leave(void);

/* Frees the large buffers of all threads that cannot be using them. */
void workspace_trim(void);

void *workspace_grow(workspace *space, int which, size_t size);

/* At least `size` bytes, which is not 0, aligned for any vector; or NULL. Growing loses what the
 * buffer held. */
static inline void *workspace_buffer(workspace *space, int which, size_t size) {
  buffer *held = &space->buffers[which];
  return __builtin_expect(held->size >= size, 1) ? held->start : workspace_grow(space, which, size);
}
