/* Calls a model with large temporaries, and prints what happened to the process's memory. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ferrule.h"

enum { ROWS = 1000, HOST_BYTES = 64 << 20 };

static void require(int holds) {
  if (holds) return;
  fprintf(stderr, "failed: %s\n", ferrule_error_message());
  exit(1);
}

static long faults(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

static double megabytes(void) {
  long pages;
  FILE *file = fopen("/proc/self/statm", "r");
  require(fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return (double)(pages * sysconf(_SC_PAGESIZE)) / 1e6;
}

static void call(ferrule_model model, int64_t rows) {
  static float x[ROWS + 20], y[ROWS + 20];
  for (int64_t row = 0; row < rows; row++) x[row] = (float)((row + rows) % 7);
  ferrule_array input, output;
  ferrule_array_init(&input, x, FERRULE_REAL32, 2, (int64_t[]){rows, 1});
  ferrule_array_init(&output, y, FERRULE_REAL32, 1, &rows);
  require(ferrule_model_forward(model, &input, 1, &output, 1) == FERRULE_OK);
  for (int64_t row = 0; row < rows; row++) require(y[row] == x[row] * x[row] - 1);
}

int main(int count, char **arguments) {
  ferrule_model model = {0};
  ferrule_load_options options = {.engine = "torch"};
  require(count == 2 && ferrule_model_load(arguments[1], &options, &model) == FERRULE_OK);
  for (int step = 0; step < 3; step++) call(model, ROWS);
  long start = faults();
  for (int step = 0; step < 6; step++) call(model, ROWS + 7 * step % 20);
  printf("{\"faults\": %ld,\n", faults() - start);

  double before = megabytes();
  volatile char *block = malloc(HOST_BYTES);
  for (size_t offset = 0; offset < HOST_BYTES; offset += 4096) block[offset] = 1;
  free((void *)block);
  printf("\"megabytes_kept_of_hosts_block\": %f,\n", megabytes() - before);

  require(ferrule_model_release(&model) == FERRULE_OK);
  printf("\"megabytes_freed_by_release\": %f}\n", before - megabytes());
  return 0;
}
