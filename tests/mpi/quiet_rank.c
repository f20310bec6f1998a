/* A rank starts no process and no worker threads, and leaves the host's MPI as it was.
 * Its arguments are a wide model and a bundle of it. */
#include <dirent.h>
#include <errno.h>
#include <mpi.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "check.h"

enum { WIDTH = 256, ROWS = 2048 };

static float x[ROWS][WIDTH], y[ROWS][WIDTH];
static const char *model_path, *bundle_path;
static int32_t world;
static int rank;
static ferrule_trainer trainer;
static struct rusage children_at_start;
static int forks;

static void count_fork(void) { forks++; }

static int count_threads(void) {
  int count = 0;
  DIR *folder = opendir("/proc/self/task");
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static int has_loaded(const char *library) {
  char line[4096];
  int found = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) found |= strstr(line, library) != NULL;
  fclose(maps);
  return found;
}

static ferrule_model load_on_all(const char *path, const char *engine) {
  ferrule_model model = {0};
  OK(ferrule_model_load(path, &(ferrule_load_options){.engine = engine, .comm = &world}, &model));
  return model;
}

static ferrule_status step(void *data) {
  ferrule_array input = ARRAY(x, REAL32, ROWS, WIDTH), target = ARRAY(y, REAL32, ROWS, WIDTH);
  input.data = data;
  return ferrule_trainer_step(trainer, &input, 1, &target, 1, NULL);
}

static void a_bundle_is_shared_without_python(void) {
  ferrule_model model = load_on_all(rank == 0 ? bundle_path : "absent", NULL);
  int threads = count_threads();
  OK(forward(model, ARRAY(x, REAL32, ROWS, WIDTH), ARRAY(y, REAL32, ROWS, WIDTH)));
  CHECK(has_fact(model, "engine", "native") && !has_loaded("libpython"));
  CHECK(count_threads() == threads);
}

static void forward_and_step_start_no_threads(void) {
  /* This starts Python, and with it the idle threads of NumPy's BLAS, but does not import torch. */
  FAILS(ferrule_model_load("absent", NULL, &(ferrule_model){0}), FILE, "absent");
  int threads = count_threads();
  ferrule_model model = load_on_all(model_path, "torch");
  OK(forward(model, ARRAY(x, REAL32, ROWS, WIDTH), ARRAY(y, REAL32, ROWS, WIDTH)));
  ferrule_setting settings[] = {{"optimizer", .text = "sgd"}, {"momentum", .number = 0.9}};
  OK(ferrule_trainer_create(model, settings, 2, &world, &trainer));
  OK(step(x));
  CHECK(count_threads() == threads);
}

static void a_call_from_a_parallel_region_starts_no_more_threads(void) {
  ferrule_model model = load_on_all(model_path, "torch");
  int threads = 0, failures = 0;
#pragma omp parallel num_threads(2) reduction(+ : failures)
  {
    static _Thread_local float own[ROWS / 4][WIDTH];
#pragma omp single
    threads = count_threads();
    failures +=
        forward(model, ARRAY(x, REAL32, ROWS / 4, WIDTH), ARRAY(own, REAL32, ROWS / 4, WIDTH));
  }
  CHECK(failures == 0 && count_threads() == threads);
}

static void what_c_refuses_on_one_rank_fails_on_all(void) {
  FAILS(step(rank == 1 ? NULL : x), ARGUMENT, "rank 1: input 1 has elements but no data");
  FAILS(ferrule_trainer_save(trainer, rank == 1 ? NULL : "never"), ARGUMENT, "rank 1: The arg");
  ferrule_array array = ARRAY(x, REAL32, 2);
  array.rank = rank == 0 ? 99 : 1;
  FAILS(ferrule_array_all_reduce(&array, "sum", world), SHAPE, "rank 0: array 1 has rank 99");
  FAILS(ferrule_comm_agree(world, rank ? FERRULE_ERROR_FILE : FERRULE_OK, "no mesh"), FILE,
        "rank 1: no mesh");
  OK(ferrule_comm_agree(world, FERRULE_OK, NULL));
  OK(step(x));
}

static void no_child_process_was_started(void) {
  struct rusage children;
  getrusage(RUSAGE_CHILDREN, &children);
  CHECK(forks == 0 && memcmp(&children, &children_at_start, sizeof children) == 0);
  CHECK(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
}

static void the_hosts_error_handlers_are_unchanged(void) {
  MPI_Errhandler of_world, of_self;
  MPI_Comm_get_errhandler(MPI_COMM_WORLD, &of_world);
  MPI_Comm_get_errhandler(MPI_COMM_SELF, &of_self);
  CHECK(of_world == MPI_ERRORS_ARE_FATAL && of_self == MPI_ERRORS_ARE_FATAL);
}

int main(int count, char **arguments) {
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  world = MPI_Comm_c2f(MPI_COMM_WORLD);
  model_path = arguments[1], bundle_path = arguments[2];
  getrusage(RUSAGE_CHILDREN, &children_at_start);
  pthread_atfork(count_fork, NULL, NULL);
  CASE(a_bundle_is_shared_without_python);
  CASE(forward_and_step_start_no_threads);
  CASE(a_call_from_a_parallel_region_starts_no_more_threads);
  CASE(what_c_refuses_on_one_rank_fails_on_all);
  CASE(no_child_process_was_started);
  CASE(the_hosts_error_handlers_are_unchanged);
  return MPI_Finalize();
}
