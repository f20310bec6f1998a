/* Runs the 9 rows of x.raw with each precision, and writes each result to a file of its name. */
#include "check.h"

static double x[9][7], y[9][16];

static void run_with(const char *precision, const char *result) {
  ferrule_model net;
  OK(ferrule_model_load("net.pt", &(ferrule_load_options){.precision = precision}, &net));
  const ferrule_array input = ARRAY(x, REAL64, 9, 7), output = ARRAY(y, REAL64, 9, 16);
  OK(ferrule_model_forward(net, &input, 1, &output, 1));
  OK(ferrule_model_release(&net));
  FILE *file = fopen(result, "wb");
  CHECK(file && fwrite(y, sizeof y, 1, file) == 1 && fclose(file) == 0);
}

int main(void) {
  FILE *file = fopen("x.raw", "rb");
  CHECK(file && fread(x, sizeof x, 1, file) == 1 && fclose(file) == 0);
  run_with("model", "model.raw");
  run_with("float32", "float32.raw");
  run_with(NULL, "default.raw");
  ferrule_model net;
  FAILS(ferrule_model_load("net.pt", &(ferrule_load_options){.precision = "half"}, &net), ARGUMENT,
        "model, float32, bfloat16");
}
