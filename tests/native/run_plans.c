/* Runs plans with one input and one output, on whatever kernels this build and CPU give.
 *
 * For each STEM it reads STEM.plan and STEM.input, and writes STEM.output. It fails unless every
 * split of the batch, in both axis orders, gives the same bits. */
#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/for_python.h"

#define REQUIRE(condition)                                                              \
  do {                                                                                  \
    if (!(condition)) {                                                                 \
      fprintf(stderr, "%s: %s fails\n%s\n", stem, #condition, ferrule_error_message()); \
      exit(1);                                                                          \
    }                                                                                   \
  } while (0)

static const char *stem;

/* What STEM.input starts with. */
typedef struct {
  int64_t dtype, rows, input_width, output_width;
} sizes;

static FILE *open_file(const char *suffix, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s.%s", stem, suffix);
  FILE *file = fopen(path, mode);
  REQUIRE(file);
  return file;
}

static char *read_file(const char *suffix, size_t *size) {
  enum { MOST = 1 << 24 };
  char *bytes = malloc(MOST);
  FILE *file = open_file(suffix, "rb");
  *size = fread(bytes, 1, MOST, file);
  fclose(file);
  return bytes;
}

static ferrule_array matrix(const sizes *of, char *data, int64_t width, int by_column) {
  int64_t size = of->dtype == FERRULE_REAL32 ? 4 : 8;
  return (ferrule_array){
      .data = data,
      .dtype = of->dtype,
      .rank = 2,
      .shape = {of->rows, width},
      .strides = {by_column ? size : width * size, by_column ? of->rows * size : size}};
}

static char *element(const ferrule_array *array, int64_t row, int64_t column) {
  return (char *)array->data + row * array->strides[0] + column * array->strides[1];
}

static void copy(const ferrule_array *to, const ferrule_array *from) {
  for (int64_t row = 0; row < to->shape[0]; row++) {
    for (int64_t column = 0; column < to->shape[1]; column++) {
      memcpy(element(to, row, column), element(from, row, column),
             to->dtype == FERRULE_REAL32 ? 4 : 8);
    }
  }
}

static void forward_in_parts(void *plan, ferrule_array x, ferrule_array y, int64_t part) {
  for (int64_t first = 0, rows = x.shape[0]; first < rows; first += part) {
    ferrule_array input = x, output = y;
    input.shape[0] = output.shape[0] = rows - first < part ? rows - first : part;
    input.data = element(&x, first, 0);
    output.data = element(&y, first, 0);
    REQUIRE(ferrule_internal_plan_forward(plan, &input, 1, &output, 1) == FERRULE_OK);
  }
}

static void run_stem(void) {
  size_t size;
  void *plan;
  char *bytes = read_file("plan", &size);
  REQUIRE(ferrule_internal_plan_open(NULL, bytes, size, &plan) == FERRULE_OK);
  char *input = read_file("input", &size);
  const sizes *of = (const sizes *)input;
  size_t output_bytes = of->rows * of->output_width * (of->dtype == FERRULE_REAL32 ? 4 : 8);
  ferrule_array x = matrix(of, input + sizeof *of, of->input_width, 0);
  ferrule_array whole = matrix(of, malloc(output_bytes), of->output_width, 0);
  forward_in_parts(plan, x, whole, of->rows);

  /* From here on the host rounds differently, which must change nothing. */
  fesetround(FE_UPWARD);
  feclearexcept(FE_ALL_EXCEPT);
  static const int64_t parts[] = {1, 2, 3, 7, 17, 33};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
    ferrule_array other_x = matrix(of, malloc(size), of->input_width, i % 2);
    ferrule_array y = matrix(of, malloc(output_bytes), of->output_width, i % 2);
    ferrule_array by_row = matrix(of, malloc(output_bytes), of->output_width, 0);
    copy(&other_x, &x);
    forward_in_parts(plan, other_x, y, parts[i]);
    copy(&by_row, &y);
    REQUIRE(memcmp(by_row.data, whole.data, output_bytes) == 0);
    free(other_x.data), free(y.data), free(by_row.data);
  }
  REQUIRE(fegetround() == FE_UPWARD && !fetestexcept(FE_ALL_EXCEPT));
  fesetround(FE_TONEAREST);

  FILE *file = open_file("output", "wb");
  REQUIRE(fwrite(whole.data, 1, output_bytes, file) == output_bytes && fclose(file) == 0);
  ferrule_internal_plan_close(plan);
  free(whole.data), free(input), free(bytes);
}

int main(int count, char **arguments) {
  for (int i = 1; i < count; i++) {
    stem = arguments[i];
    run_stem();
  }
  return 0;
}
