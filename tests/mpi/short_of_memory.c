/* Rank 1 is refused each allocation of a first step in turn. Both ranks must then succeed or fail
 * together, and hold the same weights: those after one step, or else the first ones. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <mpi.h>

#include "check.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

static _Thread_local int countdown;

static int is_refused(void *caller) {
  Dl_info place;
  return countdown && dladdr(caller, &place) && strstr(place.dli_fname, "libferrule") &&
         !--countdown;
}
#define IS_REFUSED is_refused(__builtin_return_address(0))

void *malloc(size_t size) { return IS_REFUSED ? NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return IS_REFUSED ? NULL : __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return IS_REFUSED ? NULL : __libc_realloc(old, size); }
int posix_memalign(void **memory, size_t alignment, size_t size) {
  return !IS_REFUSED && (*memory = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

static double x[2][3] = {{1, 2, 3}, {-1, 0.5, 2}}, y[2][2] = {{1, 0}, {0, 1}};

/* `results` gets those before and after the step. */
static ferrule_status try_step(const char *bundle, int *refusal, double results[2][4]) {
  const int32_t world = MPI_Comm_c2f(MPI_COMM_WORLD);
  ferrule_array input = ARRAY(x, REAL64, 2, 3), target = ARRAY(y, REAL64, 2, 2);
  ferrule_model model = {0};
  ferrule_trainer trainer = {0};
  OK(ferrule_model_load(bundle, NULL, &model));
  OK(ferrule_trainer_create(model, NULL, 0, &world, &trainer));
  OK(forward(model, input, ARRAY(results[0], REAL64, 2, 2)));
  countdown = *refusal;
  const ferrule_status status = ferrule_trainer_step(trainer, &input, 1, &target, 1, NULL);
  *refusal = countdown;
  countdown = 0;
  OK(forward(model, input, ARRAY(results[1], REAL64, 2, 2)));
  OK(ferrule_trainer_release(&trainer));
  OK(ferrule_model_release(&model));
  return status;
}

int main(int count, char **arguments) {
  int rank, failures = 0;
  double expected[2][4], found[2][4];
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  OK(try_step(arguments[1], &(int){0}, expected));
  for (int turn = 1, left = 0; !left; turn++) {
    left = rank ? turn : 0;
    int has_failed = try_step(arguments[1], &left, found) != FERRULE_OK, total;
    MPI_Allreduce(&has_failed, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(total != 1 && !memcmp(found[1], expected[!has_failed], sizeof *found));
    failures += has_failed;
    MPI_Bcast(&left, 1, MPI_INT, 1, MPI_COMM_WORLD);
  }
  CHECK(failures > 10);
  return MPI_Finalize();
}
