/* Two ranks learn from the bundles that are the arguments, with no Python. Each prints its results
 * as "rank name numbers", which test_native_ranks.py compares with torch's. */
#include <math.h>
#include <mpi.h>

#include "check.h"

enum { ROWS = 10, STEPS = 4 };

/* Where the rows of rank 1 start in each step. */
static const int cuts[STEPS] = {0, 3, ROWS, 6};
static double x[ROWS][3], y[ROWS][2], mask[ROWS][2];
static int64_t labels[ROWS];
static const char *bundle;
static int32_t world;
static int rank;
static ferrule_model model;
static ferrule_trainer trainer;

static void start(const char *loss) {
  OK(ferrule_model_load(rank ? "absent" : bundle, &(ferrule_load_options){.comm = &world}, &model));
  ferrule_setting settings[] = {{"loss", .text = loss}, {"learning_rate", .number = 0.05}};
  OK(ferrule_trainer_create(model, settings, 2, &world, &trainer));
}

static void show(const char *name) {
  double found[ROWS][2];
  OK(forward(model, ARRAY(x, REAL64, ROWS, 3), ARRAY(found, REAL64, ROWS, 2)));
  char line[1024], *end = line + sprintf(line, "%d %s", rank, name); /* MPICH buffers none */
  for (int row = 0; row < ROWS; row++)
    end += sprintf(end, " %.17g %.17g", found[row][0], found[row][1]);
  strcpy(end, "\n");
  fputs(line, stdout);
  fflush(stdout);
}

static ferrule_array own_rows(ferrule_array whole, int step) {
  whole.shape[0] = rank ? ROWS - cuts[step] : cuts[step];
  if (rank) whole.data = (char *)whole.data + cuts[step] * whole.strides[0];
  return whole;
}

static ferrule_status masked_step(int step) {
  ferrule_array input = own_rows(ARRAY(x, REAL64, ROWS, 3), step);
  ferrule_array target = own_rows(ARRAY(y, REAL64, ROWS, 2), step);
  ferrule_array factors = own_rows(ARRAY(mask, REAL64, ROWS, 2), step);
  return ferrule_trainer_step_masked(trainer, &input, 1, &target, 1, &factors, NULL);
}

static void masks_and_faults(void) {
  start("mse");
  for (int step = 0; step < STEPS; step++) {
    OK(masked_step(step));
    const double last = x[ROWS - 1][0];
    x[ROWS - 1][0] = NAN;
    FAILS(masked_step(1), MODEL, "rank 1: ");
    x[ROWS - 1][0] = last;
    FAILS(rank ? ferrule_trainer_update(trainer) : masked_step(1), ARGUMENT, "came with update");
    FAILS(ferrule_trainer_update(trainer), ARGUMENT, "no gradient");
  }
  show("masks");
}

static void ignored_classes(void) {
  start("cross_entropy");
  for (int step = 0; step < STEPS; step++) {
    ferrule_array input = own_rows(ARRAY(x, REAL64, ROWS, 3), step);
    ferrule_array target = own_rows(ARRAY(labels, INT64, ROWS), step);
    OK(ferrule_trainer_step(trainer, &input, 1, &target, 1, NULL));
  }
  show("classes");
}

/* It restarts from a checkpoint between each `backward` and its update. */
static void backward_and_restarts(void) {
  const char *path = rank ? "absent/run.ckpt" : "run.ckpt";
  start("mse");
  for (int step = 0; step < STEPS; step++) {
    ferrule_array input = own_rows(ARRAY(x, REAL64, ROWS, 3), step);
    ferrule_array weight = own_rows(ARRAY(y, REAL64, ROWS, 2), step);
    double slopes[ROWS][3];
    ferrule_array slope = own_rows(ARRAY(slopes, REAL64, ROWS, 3), step);
    if (input.shape[0]) OK(ferrule_trainer_backward(trainer, &input, 1, &weight, 1, &slope, 1));
    if (step % 2) {
      FAILS(ferrule_trainer_save(trainer, "absent/run.ckpt"), FILE, "rank 0: ");
      OK(ferrule_trainer_save(trainer, path));
      start("mse");
      OK(ferrule_trainer_restore(trainer, path));
    }
    OK(ferrule_trainer_update(trainer));
  }
  show("backward");
}

/* Its model has batch norm and dropout. It restarts after each step. */
static void joined_batches(void) {
  for (int step = 0; step < STEPS; step++) {
    start("mse");
    if (step) OK(ferrule_trainer_restore(trainer, "joined.ckpt"));
    const double last = x[ROWS - 1][0];
    x[ROWS - 1][0] = NAN;
    FAILS(masked_step(1), MODEL, "not finite");
    x[ROWS - 1][0] = last;
    OK(masked_step(step));
    OK(ferrule_trainer_save(trainer, "joined.ckpt"));
  }
  show("joined");
}

/* An export and the state file have what was learned, and a reset drops that. */
static void state_files(void) {
  const char *path = rank ? "1.state" : "0.state";
  OK(ferrule_trainer_export(trainer, "learned.fpef"));
  OK(ferrule_model_save_state(model, path));
  OK(ferrule_model_reset_state(model));
  show("reset");
  OK(ferrule_model_load(bundle, NULL, &model));
  OK(ferrule_model_restore_state(model, path));
  show("restored");
  OK(ferrule_model_load("learned.fpef", NULL, &model));
  show("exported");
}

static void each_kind_is_reduced(void) {
#define REDUCES(type, kind, operation, expected)            \
  do {                                                      \
    type values[2] = {2 + rank, 5 - rank};                  \
    ferrule_array array = ARRAY(values, kind, 2);           \
    OK(ferrule_array_all_reduce(&array, operation, world)); \
    CHECK(values[0] == expected);                           \
  } while (0)
  REDUCES(float, REAL32, "min", 2);
  REDUCES(double, REAL64, "max", 3);
  REDUCES(int8_t, INT8, "sum", 5);
  REDUCES(uint8_t, UINT8, "prod", 6);
  REDUCES(int16_t, INT16, "sum", 5);
  REDUCES(int32_t, INT32, "prod", 6);
  REDUCES(int64_t, INT64, "min", 2);
  REDUCES(float _Complex, COMPLEX64, "prod", 6);
  REDUCES(double _Complex, COMPLEX128, "sum", 5);
  FAILS(ferrule_comm_agree(MPI_Comm_c2f(MPI_COMM_NULL), FERRULE_OK, NULL), ARGUMENT, "null");
}

int main(int count, char **arguments) {
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  world = MPI_Comm_c2f(MPI_COMM_WORLD);
  bundle = arguments[1];
  for (int row = 0; row < ROWS; row++) {
    for (int i = 0; i < 3; i++) x[row][i] = (3 * row + i) * 7 % 11 / 5.0 - 1;
    for (int i = 0; i < 2; i++) y[row][i] = (2 * row + i) * 5 % 7 / 4.0 - 1;
    for (int i = 0; i < 2; i++) mask[row][i] = (2 * row + i) % 3;
    labels[row] = row % 4 ? row % 2 : -100;
  }
  masks_and_faults();
  ignored_classes();
  backward_and_restarts();
  bundle = arguments[2];
  joined_batches();
  state_files();
  each_kind_is_reduced();
  return MPI_Finalize();
}
