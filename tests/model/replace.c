/* Usage: replace BUNDLE INPUT OUTPUT [NAME FILE]... Each file has a rank, extents and real32
 * values. It calls the model, replaces those weights, and writes the result of a second call.
 * Prints whether Python was started. */
#include "check.h"
#include "model/for_python.h"

static ferrule_array read_array(const char *path, const char *key) {
  int64_t rank, shape[FERRULE_MAX_RANK], count = 1;
  FILE *file = fopen(path, "rb");
  CHECK(fread(&rank, sizeof rank, 1, file) == 1);
  CHECK(fread(shape, sizeof *shape, rank, file) == (size_t)rank);
  for (int axis = 0; axis < rank; axis++) count *= shape[axis];
  float *values = malloc(count * sizeof *values);
  CHECK(fread(values, sizeof *values, count, file) == (size_t)count);
  fclose(file);
  ferrule_array array;
  OK(ferrule_array_init(&array, values, FERRULE_REAL32, rank, shape));
  array.key = key;
  return array;
}

int main(int count, char **words) {
  ferrule_model net = {0};
  OK(ferrule_model_load(words[1], NULL, &net));
  const ferrule_array x = read_array(words[2], NULL), y = read_array(words[3], NULL);
  OK(ferrule_model_forward(net, &x, 1, &y, 1));
  ferrule_array weights[64];
  int32_t given = 0;
  for (int i = 4; i + 1 < count; i += 2) weights[given++] = read_array(words[i + 1], words[i]);
  OK(ferrule_internal_model_replace_weights(net, weights, given));
  OK(ferrule_model_forward(net, &x, 1, &y, 1));
  FILE *file = fopen(words[3], "wb");
  fwrite(y.data, y.strides[0], y.shape[0], file);
  fclose(file);
  printf("%d\n", has_python());
  return 0;
}
