#include "forks.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"

static atomic_int calls_under_way;
static _Thread_local int own_calls;
static bool lost_threads, lost_a_call;

static void note_fork(void) {
  extern char __libc_single_threaded __attribute__((weak)); /* from glibc 2.32 */
  lost_threads |= !&__libc_single_threaded || !__libc_single_threaded;
  lost_a_call |= calls_under_way > own_calls;
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, note_fork);
}

ferrule_status forks_enter(int32_t *threads) {
  if (lost_a_call) {
    return fail(FERRULE_ERROR_RUNTIME,
                "This process was forked while another thread was in a call to Python, whose locks "
                "it can never get. Fork between calls, or use a bundle.");
  }
  if (lost_threads) *threads = 1;
  own_calls++, calls_under_way++;
  return FERRULE_OK;
}

void forks_leave(void) { own_calls--, calls_under_way--; }
