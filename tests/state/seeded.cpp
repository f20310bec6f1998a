// Prints a draw with the seed 0, and one without a seed.
#include <cstdio>
#include <ferrule.hpp>

static void print_draw(const char *path, const int64_t *seed) {
  ferrule_load_options options{};
  options.seed = seed;
  ferrule::Model model(path, options);
  float x[4] = {}, y[4];
  const int64_t shape[] = {4};
  ferrule_array input, output;
  ferrule::check(ferrule_array_init(&input, x, FERRULE_REAL32, 1, shape));
  ferrule::check(ferrule_array_init(&output, y, FERRULE_REAL32, 1, shape));
  model.forward(input, output);
  std::printf("%.9g %.9g %.9g %.9g\n", y[0], y[1], y[2], y[3]);
}

int main(int, char **arguments) {
  const int64_t zero = 0;
  print_draw(arguments[1], &zero);
  print_draw(arguments[1], nullptr);
}
