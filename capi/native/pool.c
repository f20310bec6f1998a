#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "fpguard.h"

/* A worker stays awake this long for the next call, since waking takes tens of microseconds. */
enum { SPIN_NANOSECONDS = 200000, SPINS_BEFORE_YIELD = 256 };

typedef struct {
  atomic_bool taken;   /* by the host thread whose job this is */
  atomic_int seats;    /* how many more workers may join the job */
  atomic_int active;   /* workers that are in the job, or reaching for a seat */
  atomic_int sleepers; /* workers that need a signal */
  int32_t workers;
  pool_work *work;
  void *context;
  pthread_mutex_t mutex;
  pthread_cond_t wake;
} worker_pool;

#define EMPTY_POOL {.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER}

static worker_pool pool = EMPTY_POOL;

/* Yielding keeps a waiting thread from holding up a working one on the same core. */
static void relax(unsigned spins) {
  if (spins % SPINS_BEFORE_YIELD == 0) sched_yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void await_seat(void) {
  int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
  for (unsigned spins = 1; pool.seats <= 0; spins++) {
    relax(spins);
    if (spins % SPINS_BEFORE_YIELD || nanoseconds() < deadline) continue;
    pthread_mutex_lock(&pool.mutex);
    pool.sleepers++;
    if (pool.seats <= 0) pthread_cond_wait(&pool.wake, &pool.mutex);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.mutex);
    deadline = nanoseconds() + SPIN_NANOSECONDS;
  }
}

static void *serve(void *unused) {
  for (;;) {
    await_seat();
    pool.active++;
    int seats = pool.seats;
    if (seats > 0 && atomic_compare_exchange_strong(&pool.seats, &seats, seats - 1)) {
      pool.work(pool.context, seats);
    }
    pool.active--;
  }
  return unused;
}

/* A forked child has none of the workers, and starts its own. */
static void forget_workers(void) { pool = (worker_pool)EMPTY_POOL; }

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_workers); }

/* Workers block every signal, so that the host's handlers run on the host's threads. */
static void start_workers(int32_t wanted) {
  sigset_t all, host;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &host);
  for (pthread_t thread; pool.workers < wanted; pool.workers++) {
    if (pthread_create(&thread, NULL, serve, NULL) != 0) break;
    pthread_detach(thread);
  }
  pthread_sigmask(SIG_SETMASK, &host, NULL);
}

void pool_run(int32_t helpers, pool_work *work, void *context) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  if (atomic_exchange(&pool.taken, true)) {
    work(context, 0);
    return;
  }
  if (pool.workers < helpers) start_workers(helpers);
  pool.work = work;
  pool.context = context;
  pool.seats = helpers;
  if (pool.sleepers > 0) {
    pthread_mutex_lock(&pool.mutex);
    for (int32_t i = 0; i < helpers; i++) pthread_cond_signal(&pool.wake);
    pthread_mutex_unlock(&pool.mutex);
  }
  work(context, 0);
  pool.seats = 0;
  for (unsigned spins = 1; pool.active > 0; spins++) relax(spins);
  pool.taken = false;
}

enum { MAX_RUNS = 16, PIECES_FOR_A_THREAD = 16 };

typedef struct {
  const pool_tasks *tasks;
  int64_t pieces, runs;
  struct {
    _Alignas(64) atomic_int taken;
  } progress[MAX_RUNS];
} shared_tasks;

static void take_pieces(void *context, int32_t member) {
  shared_tasks *shared = context;
  const pool_tasks *tasks = shared->tasks;
  void *own = tasks->join(tasks->context);
  if (!own) return;
  fp_state before = fp_enter();
  for (int64_t turn = 0; turn < shared->runs; turn++) {
    int64_t run = (member + turn) % shared->runs;
    int64_t first = shared->pieces * run / shared->runs,
            end = shared->pieces * (run + 1) / shared->runs;
    for (int64_t piece; (piece = first + shared->progress[run].taken++) < end;) {
      tasks->work(tasks->context, own, tasks->count * piece / shared->pieces,
                  tasks->count * (piece + 1) / shared->pieces);
    }
  }
  fp_leave(before);
}

void pool_share(int32_t threads, const pool_tasks *tasks) {
  if (threads > tasks->count) threads = tasks->count;
  shared_tasks shared = {.tasks = tasks, .pieces = 1, .runs = 1};
  if (threads < 2) {
    take_pieces(&shared, 0);
    return;
  }
  shared.pieces = (int64_t)threads * PIECES_FOR_A_THREAD;
  if (shared.pieces > tasks->count) shared.pieces = tasks->count;
  shared.runs = threads < MAX_RUNS ? threads : MAX_RUNS;
  pool_run(threads - 1, take_pieces, &shared);
}
