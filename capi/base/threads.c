#include "threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "error.h"
#include "openmp.h"
#include "options.h"

static pthread_once_t first_look = PTHREAD_ONCE_INIT;
static bool launched_as_rank;
static int (*mpi_initialized)(int *);
static int threads_without_openmp;

static int environment_number(const char *name) {
  const char *text = getenv(name);
  return text ? atoi(text) : 0;
}

int launcher_rank(void) {
  static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK",    "PMIX_RANK",
                                      "MV2_COMM_WORLD_RANK",  "PALS_RANKID", "JSM_NAMESPACE_RANK",
                                      "FLUX_TASK_RANK",       "ALPS_APP_PE"};
  for (size_t index = 0; index < sizeof names / sizeof *names; index++) {
    if (getenv(names[index])) return environment_number(names[index]);
  }
  return environment_number("SLURM_STEP_NUM_TASKS") > 1 ? environment_number("SLURM_PROCID") : -1;
}

static void look_at_process(void) {
  launched_as_rank = launcher_rank() >= 0 || getenv("OMPI_COMM_WORLD_SIZE");
  mpi_initialized = dlsym(RTLD_DEFAULT, "MPI_Initialized");
  threads_without_openmp = environment_number("OMP_NUM_THREADS");
}

static bool under_mpi(void) {
  int initialized = 0;
  if (!launched_as_rank && mpi_initialized) mpi_initialized(&initialized);
  return launched_as_rank || initialized;
}

static int allowed_cores(void) {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
  return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

int32_t threads_for_call(int32_t requested) {
  if (requested == 0 || requested == FERRULE_THREADS_AS_CP2K) {
    pthread_once(&first_look, look_at_process);
    const openmp_runtime *openmp = openmp_current();
    if ((!requested && under_mpi()) || (openmp && openmp->in_parallel())) return 1;
    requested = openmp ? openmp->get_max_threads() : threads_without_openmp;
  }
  if (requested == 1) return 1;
  int cores = allowed_cores();
  return requested > 0 && requested < cores ? requested : cores;
}

ferrule_status threads_resolve(int32_t *threads) {
  const int32_t given = *threads;
  if (given && given != FERRULE_THREADS_AS_CP2K) return FERRULE_OK;
  TRY(threads_from_environment(threads));
  if (!*threads && given) *threads = environment_number("CP2K_TORCH_NUM_THREADS");
  if (*threads <= 0) *threads = given;
  return FERRULE_OK;
}

ferrule_status threads_from_environment(int32_t *threads) {
  option_word setting = word_from_environment("FERRULE_THREADS");
  char *text = setting.text, *end;
  long value = strtol(text, &end, 10);
  if (*end || value < 0 || value > INT32_MAX) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "FERRULE_THREADS is \"%s\". Set it to a positive number, or unset it.", text);
  }
  *threads = (int32_t)value;
  return FERRULE_OK;
}
