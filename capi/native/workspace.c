#include "workspace.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"

_Thread_local workspace thread_workspace;

/* A smaller buffer is not worth the page faults that another model would pay to get it back. */
enum { LARGE_BYTES = 1 << 20 };

/* A thread that has buffers. */
typedef struct member {
  workspace *space;
  struct member *next;
  atomic_bool is_held; /* by the thread itself, or by one that trims */
  int depth;           /* of `workspace_enter` */
  bool is_host, is_trimmed;
} member;

static _Thread_local member self;
static member *members;
static pthread_mutex_t members_lock = PTHREAD_MUTEX_INITIALIZER;

static pthread_key_t at_thread_exit;
static int has_key;

static void release(workspace *space) {
  for (int i = 0; i < BUFFER_COUNT; i++) free(space->buffers[i].start);
  *space = (workspace){0};
}

void workspace_replace(workspace *space, const workspace *former) {
  release(space);
  *space = *former;
}

static void resign(void *space) {
  pthread_mutex_lock(&members_lock);
  for (member **link = &members; *link; link = &(*link)->next) {
    if (*link != &self) continue;
    *link = self.next;
    break;
  }
  pthread_mutex_unlock(&members_lock);
  self = (member){0};
  release(space);
}

static void before_fork(void) { pthread_mutex_lock(&members_lock); }
static void in_parent(void) { pthread_mutex_unlock(&members_lock); }

static void in_child(void) {
  members = self.space ? &self : NULL;
  self.next = NULL;
  pthread_mutex_unlock(&members_lock);
}

static void start(void) {
  has_key = pthread_key_create(&at_thread_exit, resign) == 0;
  pthread_atfork(before_fork, in_parent, in_child);
}

static __attribute__((noinline)) void enrol(bool is_host) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  pthread_mutex_lock(&members_lock);
  if (!self.space && has_key && pthread_setspecific(at_thread_exit, &thread_workspace) == 0) {
    self.next = members;
    members = &self;
  }
  self.space = &thread_workspace;
  self.is_host = is_host;
  pthread_mutex_unlock(&members_lock);
}

void workspace_enter(void) {
  if (!self.is_host) enrol(true);
  if (self.depth++) return;
  while (atomic_exchange_explicit(&self.is_held, true, memory_order_acquire)) {
    /* Whoever trims has the lock. */
    pthread_mutex_lock(&members_lock);
    pthread_mutex_unlock(&members_lock);
  }
}

void workspace_leave(void) {
  if (!--self.depth) atomic_store_explicit(&self.is_held, false, memory_order_release);
}

void workspace_trim(void) {
  pthread_mutex_lock(&members_lock);
  bool is_pool_idle = true;
  for (member *each = members; each; each = each->next) {
    each->is_trimmed = !atomic_exchange(&each->is_held, true);
    is_pool_idle &= each->is_trimmed;
  }
  for (member *each = members; each; each = each->next) {
    if (!each->is_trimmed || !(each->is_host || is_pool_idle)) continue;
    buffer *buffers = each->space->buffers;
    for (int i = BUFFER_SCRATCH; i < BUFFER_BOUND; i++) {
      if (buffers[i].size < LARGE_BYTES) continue;
      free(buffers[i].start);
      buffers[i] = (buffer){0};
    }
  }
  for (member *each = members; each; each = each->next) {
    if (each->is_trimmed) each->is_held = false;
  }
  pthread_mutex_unlock(&members_lock);
}

void *workspace_grow(workspace *space, int which, size_t size) {
  if (!self.space) enrol(false);

  /* A potential's edges change at every step, and must not bring page faults each time. */
  if (which == BUFFER_ARENA && space->buffers[which].size) size += size / 8;
  void *start = allocate_aligned(size);
  if (!start) return NULL;
  /* Spare lanes compute on whatever they find, and stray bits may be slow subnormal numbers. */
  if (which == BUFFER_ROW || which == BUFFER_SCRATCH || which == BUFFER_TILES)
    memset(start, 0, size);
  free(space->buffers[which].start);
  space->buffers[which] = (buffer){start, size};
  return start;
}
