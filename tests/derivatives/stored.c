/* stored MODEL: prints derivatives of a model with 3 inputs and 2 results, through `backward` too,
 * and then whether Python has started. */
#include <dlfcn.h>

#include "check.h"

static void print(const double *values, int count) {
  for (int index = 0; index < count; index++) printf("%.17g ", values[index]);
  printf("\n");
}

int main(int count, char **arguments) {
  ferrule_model net = load(arguments[count - 1]);
  double x[] = {1, 2, 3, -1, 0, 1}, weights[] = {1, 2, 3, 4}, found[12], y[4];
  ferrule_array input = ARRAY(x, REAL64, 2, 3), seed = ARRAY(weights, REAL64, 2, 2);
  ferrule_array like_x = ARRAY(found, REAL64, 2, 3), like_y = ARRAY(found, REAL64, 2, 2);
  ferrule_array jacobian = ARRAY(found, REAL64, 2, 2, 3), output = ARRAY(y, REAL64, 2, 2);
  OK(ferrule_model_jacobian_with_outputs(net, &input, 1, &jacobian, 1, &output, 1));
  print(found, 12);
  print(y, 4);
  OK(ferrule_model_tangent(net, &input, 1, &input, 1, &like_y, 1));
  print(found, 4);
  OK(ferrule_model_gradient(net, &input, 1, &seed, 1, &like_x, 1));
  print(found, 6);

  ferrule_tensor leaf = {0}, outer = {0}, result = {0}, gradient = {0};
  ferrule_dict results = {0};
  OK(ferrule_dict_create(&results));
  OK(ferrule_tensor_borrow(&input, 1, &leaf));
  OK(ferrule_tensor_borrow(&seed, 0, &outer));
  OK(ferrule_model_call(net, NULL, &leaf, 1, (ferrule_dict){0}, results));
  OK(ferrule_dict_get(results, "output", &result));
  OK(ferrule_dict_release(&results));
  x[0] = 100; /* A graph keeps the values of its call, and outlives its model. */
  OK(ferrule_tensor_backward(result, outer, 1));
  OK(ferrule_tensor_zero_gradient(leaf));
  OK(ferrule_tensor_backward(result, outer, 1));
  OK(ferrule_model_release(&net));
  OK(ferrule_tensor_backward(result, outer, 0));
  OK(ferrule_tensor_gradient(leaf, &gradient));
  OK(ferrule_tensor_read(gradient, &like_x));
  print(found, 6);
  printf("%s\n", dlsym(RTLD_DEFAULT, "Py_IsInitialized") ? "python" : "alone");
  return 0;
}
