/* What a host can observe of native calls. Usage: host BUNDLE, for a network of 24 to 24 features.
 * A bundle starts no Python, so every thread and allocation here is the engine's own. */
#include <dirent.h>
#include <fenv.h>
#include <malloc.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { WIDTH = 24, ROWS = 3001 };

static const char *path;
static float x[ROWS][WIDTH], expected[ROWS][WIDTH];
static ferrule_model serial, parallel, automatic;
static int cores;

static void check_rows(ferrule_model model, int64_t first, int64_t rows) {
  float (*y)[WIDTH] = calloc(rows + 1, sizeof *y);
  OK(forward(model, ARRAY(x[first], REAL32, rows, WIDTH), ARRAY(y, REAL32, rows, WIDTH)));
  CHECK(memcmp(y, expected[first], rows * sizeof *y) == 0);
  free(y);
}

/* Counts the threads, or those of them that do not block `signal`. */
static int count_threads(int signal) {
  int count = 0;
  DIR *tasks = opendir("/proc/self/task");
  for (struct dirent *task; (task = readdir(tasks));) {
    char name[300], line[200];
    snprintf(name, sizeof name, "/proc/self/task/%s/status", task->d_name);
    FILE *status = task->d_name[0] == '.' ? NULL : fopen(name, "r");
    unsigned long long blocked = 0;
    if (!status) continue;
    while (fgets(line, sizeof line, status)) sscanf(line, "SigBlk: %llx", &blocked);
    fclose(status);
    count += !signal || !(blocked >> (signal - 1) & 1);
  }
  closedir(tasks);
  return count;
}

static size_t allocated(void) {
  struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

/* Runs `body` in a child process, which has only one thread. */
static void in_child(void (*body)(void)) {
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    current_case = NULL;
    body();
    exit(0);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void batches_of_changing_size_allocate_nothing(void) {
  static float y[ROWS][WIDTH];
  check_rows(serial, 0, 1); /* The first call of one row makes a buffer of its own. */
  size_t before = allocated();
  for (int64_t rows = 0; rows <= ROWS; rows += 1 + rows / 8) {
    OK(forward(serial, ARRAY(x, REAL32, rows, WIDTH), ARRAY(y, REAL32, rows, WIDTH)));
    CHECK(allocated() == before && memcmp(y, expected, rows * sizeof *y) == 0);
  }
}

static void a_small_batch_starts_no_thread(void) {
  check_rows(parallel, 0, 20);
  CHECK(count_threads(0) == 1);
}

static void bound_to_one_core(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
  check_rows(parallel, 0, ROWS);
  CHECK(count_threads(0) == 1);
}

static void a_bound_process_starts_no_thread(void) { in_child(bound_to_one_core); }

static void as_a_rank(void) {
  setenv("PMI_RANK", "0", 1);
  check_rows(automatic, 0, ROWS);
  CHECK(count_threads(0) == 1);
}

static void a_rank_of_an_mpi_job_starts_no_thread(void) { in_child(as_a_rank); }

static void from_a_parallel_region(void) {
#pragma omp parallel num_threads(2)
  check_rows(automatic, 0, ROWS);
  CHECK(count_threads(0) == 2);
}

static void a_call_in_a_parallel_region_starts_no_thread(void) { in_child(from_a_parallel_region); }

/* The workers start here, so they inherit this state. */
static void the_hosts_floating_point_state_neither_matters_nor_changes(void) {
  fenv_t before, after;
  feclearexcept(FE_ALL_EXCEPT);
  fesetround(FE_DOWNWARD);
  feenableexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO);
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); /* flush subnormal numbers to zero */
#endif
  fegetenv(&before);
  for (int repeat = 0; repeat < 20; repeat++) check_rows(parallel, 0, ROWS);
  for (int row = 0; row < 8; row++) check_rows(serial, row, 1);
  fegetenv(&after);
  fesetenv(FE_DFL_ENV);
  CHECK(memcmp(&before, &after, sizeof before) == 0);
}

static void workers_fit_the_affinity_mask_and_block_signals(void) {
  check_rows(parallel, 0, ROWS);
  CHECK(count_threads(0) == (cores < 4 ? cores : 4));
  CHECK(count_threads(SIGINT) == 1 && count_threads(SIGALRM) == 1);
}

static void threads_give_the_same_bits_for_any_batch(void) {
  for (int64_t rows = 100; rows < ROWS - 5; rows += 97) check_rows(parallel, rows % 5, rows);
  usleep(5000); /* long enough for the workers to fall asleep */
  check_rows(parallel, 0, ROWS);
}

static void with_workers_of_its_own(void) {
  check_rows(parallel, 0, ROWS);
  CHECK(count_threads(0) == (cores < 4 ? cores : 4));
}

static void a_forked_child_runs_in_parallel_and_exits(void) { in_child(with_workers_of_its_own); }

static void *call_repeatedly(void *unused) {
  for (int repeat = 0; repeat < 10; repeat++) check_rows(parallel, repeat, ROWS - 300 * repeat);
  return unused;
}

static void call_from_threads_with_small_stacks(void) {
  pthread_t threads[4];
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 1 << 17);
  for (int i = 0; i < 4; i++) CHECK(!pthread_create(&threads[i], &small, call_repeatedly, NULL));
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void host_threads_share_a_model_and_leave_no_memory_behind(void) {
  call_from_threads_with_small_stacks();
  size_t before = allocated();
  for (int repeat = 0; repeat < 10; repeat++) call_from_threads_with_small_stacks();
  /* Forty threads' scratch would be some 4 MB. A worker that joins late may add one's. */
  CHECK(allocated() < before + 500000);
}

static void a_fortran_shape_in_the_wrong_order_suggests_axes(void) {
  ferrule_model model = {0};
  OK(ferrule_model_load(path, &(ferrule_load_options){.axes = "reversed", .engine = "native"},
                        &model));
  FAILS(forward(model, ARRAY(x, REAL32, 7, WIDTH), ARRAY(expected, REAL32, 7, WIDTH)), SHAPE,
        "input 1 has Fortran shape (7, 24), but the model takes (24, batch). If the batch is your "
        "first index, load with axes=\"same\".");
  OK(ferrule_model_release(&model));
}

static void bad_descriptors_are_errors_also_for_one_row(void) {
  float y[WIDTH];
  ferrule_array good = ARRAY(x, REAL32, 1, WIDTH), output = ARRAY(y, REAL32, 1, WIDTH), bad;
  bad = good, bad.data = NULL;
  FAILS(forward(serial, bad, output), ARGUMENT, "no data");
  FAILS(forward(serial, good, bad), ARGUMENT, "no data");
  bad = good, bad.rank = 99;
  FAILS(forward(serial, bad, output), SHAPE, "rank 99");
  bad = good, bad.dtype = 77;
  FAILS(forward(serial, bad, output), DTYPE, "dtype 77");
  bad = good, bad.device_type = FERRULE_CUDA;
  FAILS(forward(serial, bad, output), ENGINE, "input 1 is in device memory");
  FAILS(forward(serial, good, bad), ENGINE, "output 1 is in device memory");
}

int main(int count, char **arguments) {
  cpu_set_t mask;
  CHECK(count == 2 && sched_getaffinity(0, sizeof mask, &mask) == 0);
  cores = CPU_COUNT(&mask);
  path = arguments[1];
  for (int row = 0; row < ROWS; row++) {
    for (int i = 0; i < WIDTH; i++) x[row][i] = sinf(row * WIDTH + i) * (row % 8 == 1 ? 1e-39f : 1);
    if (row % 8 == 2) x[row][0] = x[row][1] = INFINITY;
  }
  serial = load_on(path, "native", 1);
  parallel = load_on(path, "native", 4);
  automatic = load_on(path, "native", 0);
  OK(forward(serial, ARRAY(x, REAL32, ROWS, WIDTH), ARRAY(expected, REAL32, ROWS, WIDTH)));

  CASE(batches_of_changing_size_allocate_nothing);
  CASE(a_small_batch_starts_no_thread);
  CASE(a_bound_process_starts_no_thread);
  CASE(a_rank_of_an_mpi_job_starts_no_thread);
  CASE(a_call_in_a_parallel_region_starts_no_thread);
  CASE(the_hosts_floating_point_state_neither_matters_nor_changes);
  CASE(workers_fit_the_affinity_mask_and_block_signals);
  CASE(threads_give_the_same_bits_for_any_batch);
  CASE(a_forked_child_runs_in_parallel_and_exits);
  CASE(host_threads_share_a_model_and_leave_no_memory_behind);
  CASE(a_fortran_shape_in_the_wrong_order_suggests_axes);
  CASE(bad_descriptors_are_errors_also_for_one_row);
  return 0;
}
