/* A host with settings of its own. The first argument picks what it does. */
#define _GNU_SOURCE
#include <fenv.h>
#include <locale.h>
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"

enum { TRAPS = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW, MANY = 1 << 18 };

static ferrule_model live;

static void infer(ferrule_model net) {
  float x[] = {1, 2, 3}, y[2];
  OK(forward(net, ARRAY(x, REAL32, 1, 3), ARRAY(y, REAL32, 1, 2)));
  CHECK(y[0] == 15 && y[1] == 0);
}

static void print_three_loads(void) {
  for (int attempt = 0; attempt < 3; attempt++) {
    ferrule_status status = ferrule_model_load("dense.pt", NULL, &live);
    printf("%d %s\n", status, status ? ferrule_error_message() : "");
    if (!status) infer(live);
  }
}

static void print_failures(int count, char **preloads) {
  for (int i = 0; i < count; i++) {
    ferrule_load_options options = {.preload = preloads[i]};
    ferrule_status status = ferrule_model_load("dense.pt", &options, &live);
    printf("%d %s\n", status, ferrule_error_message());
  }
  infer(load("dense.pt"));
}

static void log_of_zeros(const char *engine, int32_t threads) {
  static float x[MANY], y[MANY];
  x[MANY - 1] = 1, x[1] = 2, y[0] = y[MANY - 2] = -1;
  ferrule_model net = load_on("guarded_log.pt", engine, threads);
  for (int call = 0; call < 3; call++) {
    OK(forward(net, ARRAY(x, REAL32, MANY / 4, 4), ARRAY(y, REAL32, MANY / 4, 4)));
  }
  CHECK(y[0] == 0 && y[MANY - 2] == 0 && y[MANY - 1] == 0 && fabsf(y[1] - 0.693147f) < 1e-5f);
}

static void check_modes(void) { CHECK(fegetexcept() == TRAPS && fegetround() == FE_UPWARD); }

static void ignore(int number) { (void)number; }

static void keep_settings(int warm_workers) {
  struct sigaction before[NSIG] = {0}, after;
  char folder[4096], folder_after[4096];
  signal(SIGUSR1, ignore);
  for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &before[number]);
  CHECK(getcwd(folder, sizeof folder));
  omp_set_num_threads(3);
  fesetround(FE_UPWARD);
  feenableexcept(TRAPS);
  if (warm_workers) {
#pragma omp parallel
    check_modes();
  }

  log_of_zeros("torch", 1);
  log_of_zeros("torch", 2);
  log_of_zeros("auto", 0);
  infer(load_on("dense.pt", "native", 0));
  feclearexcept(FE_ALL_EXCEPT);
  infer(load_on("dense.pt", "torch", 0));
  CHECK(fetestexcept(FE_ALL_EXCEPT) == 0);

#pragma omp parallel
  check_modes();
  CHECK(omp_get_max_threads() == 3);
  CHECK(strcmp(setlocale(LC_ALL, NULL), "C") == 0);
  CHECK(getcwd(folder_after, sizeof folder_after) && strcmp(folder, folder_after) == 0);
  for (int number = 1; number < NSIG; number++) {
    if (sigaction(number, NULL, &after) == 0) CHECK(after.sa_handler == before[number].sa_handler);
  }
  puts("unchanged");
  fflush(stdout);
}

static void divide_by_zero(void) {
  volatile double zero = 0;
  printf("%f\n", 1 / zero);
}

static void call_at_exit(void) {
  float x[] = {1, 2, 3}, y[] = {0, 0};
  ferrule_status status = forward(live, ARRAY(x, REAL32, 1, 3), ARRAY(y, REAL32, 1, 2));
  printf("%d %g\n", status, y[0]);
  fflush(stdout);
  if (status || y[0] == 15) OK(ferrule_model_release(&live));
}

static void exit_with_handler(int handler_first) {
  if (handler_first) atexit(call_at_exit);
  live = load_on("dense.pt", "torch", 0);
  infer(live);
  if (!handler_first) atexit(call_at_exit);
  exit(5);
}

static void start_from_eight_threads(void) {
  ferrule_model nets[8];
#pragma omp parallel num_threads(8)
  {
    int me = omp_get_thread_num();
    CHECK(omp_get_num_threads() == 8);
    nets[me] = load_on("dense.pt", me % 2 ? "torch" : "native", 0);
#pragma omp barrier
    for (int call = 0; call < 200; call++) infer(nets[(me + call) % 8]);
#pragma omp barrier
    OK(ferrule_model_release(&nets[(me + 1) % 8]));
  }
  CHECK(live_handles() == 0);
}

static void *load_and_infer(void *unused) {
  infer(load_on("dense.pt", "torch", 0));
  infer(load_on("dense.pt", "native", 0));
  FAILS(ferrule_model_load("absent.pt", NULL, &live), FILE, "absent.pt");
  return unused;
}

static void start_on_a_small_stack(void) {
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 128 << 10);
  CHECK(pthread_create(&thread, &attributes, load_and_infer, NULL) == 0);
  pthread_join(thread, NULL);
  load_and_infer(NULL);
}

int main(int count, char **arguments) {
  const char *mode = arguments[1];
  if (!strcmp(mode, "load")) {
    print_three_loads();
  } else if (!strcmp(mode, "preload")) {
    print_failures(count - 2, arguments + 2);
  } else if (!strcmp(mode, "trap")) {
    keep_settings(1);
    divide_by_zero();
  } else if (!strcmp(mode, "interrupt")) {
    signal(SIGINT, SIG_DFL);
    keep_settings(0);
    raise(SIGINT);
  } else if (!strcmp(mode, "exit")) {
    exit_with_handler(!strcmp(arguments[2], "early"));
  } else if (!strcmp(mode, "threads")) {
    start_from_eight_threads();
  } else {
    CHECK(!strcmp(mode, "small-stack"));
    start_on_a_small_stack();
  }
  return 0;
}
