#include "guard.h"

#include <fenv.h>
#include <langinfo.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "base/error.h"
#include "base/mpi_state.h"
#include "base/openmp.h"
#include "base/writing.h"
#include "bridge.h"
#include "host/for_python.h"
#include "host/stream_locale.h"

enum { ENOUGH_STACK = 1 << 20, SPARE_STACK = 16 << 20, STACK_FENCE = 1 << 16 };

typedef struct {
  ferrule_status (*body)(void *);
  void *data;
  int32_t threads;
  int host_threads; /* 0 until an OpenMP runtime has been told `threads` */
  ferrule_status status;
  char *message;
} guarded_call;

static _Thread_local guarded_call *current_call;

static bool has_default_modes(void) {
#if defined(__x86_64__)
  return (__builtin_ia32_stmxcsr() & 0xFFC0) == 0x1F80;
#elif defined(__aarch64__)
  uint64_t control;
  __asm__ volatile("mrs %0, fpcr" : "=r"(control));
  return control == 0;
#else
  return fegetexcept() == 0 && fegetround() == FE_TONEAREST;
#endif
}

/* torch runs on the host's own OpenMP workers, which have the host's traps armed. */
static _Thread_local fenv_t worker_environment;
static _Thread_local bool worker_is_masked;

static void mask_worker(void *unused) {
  (void)unused;
  fegetenv(&worker_environment);
  fesetenv(FE_DFL_ENV);
  worker_is_masked = true;
}

/* A worker that started during the call gets what it would have inherited from the host. */
static void unmask_worker(void *host_environment) {
  fesetenv(worker_is_masked ? &worker_environment : host_environment);
  worker_is_masked = false;
}

static void limit_threads(guarded_call *call) {
  const openmp_runtime *openmp = openmp_current();
  if (!openmp || call->host_threads) return;
  call->host_threads = openmp->get_max_threads();
  openmp->set_num_threads(call->threads);
}

/* torch reads a model's constants with strtod. Only this thread's locale changes, and only if the
 * host's writes numbers in another way than C. */
static ferrule_status run_with_plain_numbers(guarded_call *call) {
  TRY(stream_locale_check());
  if (strcmp(nl_langinfo(RADIXCHAR), ".") == 0 && !*nl_langinfo(THOUSEP)) {
    return call->body(call->data);
  }
  locale_t host = uselocale(NULL), copy = duplocale(host);
  locale_t plain = copy ? newlocale(LC_NUMERIC_MASK, "C", copy) : NULL;
  if (!plain) return fail_memory();
  uselocale(plain);
  ferrule_status status = call->body(call->data);
  uselocale(host);
  freelocale(plain);
  return status;
}

static ferrule_status run_guarded(guarded_call *call) {
  const openmp_runtime *openmp = openmp_current();
  bool mask_workers = call->threads > 1 && !has_default_modes() && openmp && openmp->parallel;
  fenv_t host_environment;
  fegetenv(&host_environment);
  if (mask_workers) openmp->parallel(mask_worker, NULL, (unsigned)call->threads, 0);
  fesetenv(FE_DFL_ENV);
  guarded_call *outer_call = current_call;
  current_call = call;
  limit_threads(call);
  const bool holds_size_signal = size_signal_hold(); /* Python and torch write files too */

  ferrule_status status = run_with_plain_numbers(call);

  size_signal_drop(holds_size_signal);
  if (call->host_threads) openmp_current()->set_num_threads(call->host_threads);
  current_call = outer_call;
  fesetenv(&host_environment);
  if (mask_workers) openmp->parallel(unmask_worker, &host_environment, (unsigned)call->threads, 0);
  return status;
}

typedef struct {
  uintptr_t lowest;
  size_t size;
} stack_extent;

static _Thread_local stack_extent stack;

static bool has_enough_stack(void) {
  if (stack.size == 0) {
    pthread_attr_t attributes;
    void *address;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return true;
    pthread_attr_getstack(&attributes, &address, &stack.size);
    pthread_attr_destroy(&attributes);
    stack.lowest = (uintptr_t)address;
  }
  /* Beyond `size` is a stack of the host's own making, of unknown depth. */
  uintptr_t left = (uintptr_t)__builtin_frame_address(0) - stack.lowest;
  return left >= ENOUGH_STACK && left <= stack.size;
}

/* exit() destroys its thread's C++ thread-locals, torch's among them, before any handler runs. */
static _Thread_local enum { THREAD_NEW, THREAD_WATCHED, THREAD_ENDING } thread_stage;

static void note_thread_end(void *unused) {
  (void)unused;
  thread_stage = THREAD_ENDING;
}

static bool thread_is_ending(void) {
  extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *) __attribute__((weak));
  static char in_this_library;
  if (thread_stage == THREAD_NEW) {
    thread_stage = THREAD_WATCHED;
    if (__cxa_thread_atexit_impl) __cxa_thread_atexit_impl(note_thread_end, NULL, &in_this_library);
  }
  return thread_stage == THREAD_ENDING;
}

static void *run_on_spare_stack(void *pointer) {
  guarded_call *call = pointer;
  call->status = run_guarded(call);
  if (call->status != FERRULE_OK) call->message = strdup(ferrule_error_message());
  return NULL;
}

static _Thread_local guarded_call *switched_call;

static void run_switched(void) {
  guarded_call *call = switched_call;
  call->status = run_guarded(call);
}

/* Under MPI_THREAD_FUNNELED no other thread may call MPI, so this one changes its stack instead. */
static ferrule_status run_on_this_thread(guarded_call *call) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK;
  char *memory = mmap(NULL, SPARE_STACK, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) return fail_memory();
  mprotect(memory, STACK_FENCE, PROT_NONE);
  ucontext_t caller, callee;
  getcontext(&callee);
  callee.uc_stack = (stack_t){.ss_sp = memory, .ss_size = SPARE_STACK};
  callee.uc_link = &caller;
  makecontext(&callee, run_switched, 0);
  stack_extent own = stack;
  stack = (stack_extent){(uintptr_t)memory, SPARE_STACK};
  switched_call = call;
  swapcontext(&caller, &callee);
  switched_call = NULL;
  stack = own;
  munmap(memory, SPARE_STACK);
  return call->status;
}

ferrule_status guard_run(ferrule_status (*body)(void *), void *data, int32_t threads) {
  guarded_call call = {.body = body, .data = data, .threads = threads};
  if (!thread_is_ending() && has_enough_stack()) return run_guarded(&call);
  if (!thread_is_ending() && is_main_thread_of_mpi()) return run_on_this_thread(&call);
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, SPARE_STACK);
  int error = pthread_create(&thread, &attributes, run_on_spare_stack, &call);
  pthread_attr_destroy(&attributes);
  if (error) {
    return fail(
        FERRULE_ERROR_MEMORY,
        "This thread has under 1 MB of stack left, and another cannot start (%s). Raise its "
        "stack size.",
        strerror(error));
  }
  pthread_join(thread, NULL);
  if (call.message) fail(call.status, "%s", call.message);
  free(call.message);
  return call.status;
}

int32_t ferrule_internal_call_threads(void) { return current_call ? current_call->threads : 1; }

void *ferrule_internal_imports_begin(void) {
  ferrule_internal_blas_begin();
  struct sigaction *actions = calloc(NSIG, sizeof *actions);
  for (int number = 1; actions && number < NSIG; number++)
    sigaction(number, NULL, &actions[number]);
  return actions;
}

ferrule_status ferrule_internal_imports_end(void *saved) {
  struct sigaction *actions = saved;
  for (int number = 1; actions && number < NSIG; number++) {
    struct sigaction now;
    if (sigaction(number, NULL, &now) == 0 && now.sa_handler != actions[number].sa_handler) {
      sigaction(number, &actions[number], NULL);
    }
  }
  free(actions);
  ferrule_status status = ferrule_internal_blas_end();
  openmp_search();
  stream_locale_search();
  if (current_call) limit_threads(current_call);
  return status;
}
