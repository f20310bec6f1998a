/* Rank 1 has the fault that the first argument names. Each rank prints what each call gave. */
#define _POSIX_C_SOURCE 200809L
#include <ferrule.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank;

static void show(const char *call, ferrule_status status) {
  printf("%d %s: %s\n", rank, call, status ? ferrule_error_message() : "succeeded");
}

int main(int count, char **words) {
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int32_t comm = MPI_Comm_c2f(MPI_COMM_WORLD);
  float values[3] = {1, 2, 3};
  ferrule_array x, y;
  ferrule_array_init(&x, values, FERRULE_REAL32, 2, (int64_t[]){1, 3});
  ferrule_array_init(&y, values, FERRULE_REAL32, 2, (int64_t[]){1, 2});
  ferrule_model net = {0};
  ferrule_trainer trainer = {0};
  if (strcmp(words[1], "stale") == 0) {
    ferrule_model_load(words[2], NULL, &net);
    ferrule_trainer_create(net, NULL, 0, &comm, &trainer);
    ferrule_trainer copy = trainer;
    if (rank == 1) ferrule_trainer_release(&copy);
    show("step", ferrule_trainer_step(trainer, &x, 1, &y, 1, NULL));
    show("save", ferrule_trainer_save(trainer, "never.ckpt"));
  } else {
    if (rank == 1) setenv(words[1], words[3], 1);
    show("all_reduce", ferrule_array_all_reduce(&x, "sum", comm));
    show("load", ferrule_model_load(words[2], &(ferrule_load_options){.comm = &comm}, &net));
  }
  return MPI_Finalize();
}
