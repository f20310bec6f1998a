/* Passes arrays as device memory, which only cuda_double.py can make true without a GPU. */
#include "check.h"

static ferrule_array on_gpu(ferrule_array array, int32_t index) {
  array.device_type = FERRULE_CUDA;
  array.device_index = index;
  return array;
}

int main(void) {
  setvbuf(stdout, NULL, _IONBF, 0);
  float x[] = {1, 2, 3}, y[2];
  ferrule_array input = on_gpu(ARRAY(x, REAL32, 1, 3), 0),
                output = on_gpu(ARRAY(y, REAL32, 1, 2), 0);
  ferrule_model net = load("dense.pt"), swap = load("swap.pt");
  FAILS(forward(net, on_gpu(input, 1), output), DEVICE, "device 1");
  OK(forward(net, input, output));
  printf("%g\n", y[0]);

  OK(ferrule_cuda_set_stream(0, (void *)1234));
  x[0] = 11;
  OK(forward(net, input, output));
  printf("%g\n", y[0]);
  OK(ferrule_cuda_set_stream(0, NULL));

  ferrule_tensor tensors[] = {borrow(input, 0), borrow(output, 0)}, result = {0};
  ferrule_dict results = {0};
  ferrule_array found;
  OK(ferrule_dict_create(&results));
  OK(ferrule_model_call(swap, NULL, tensors, 2, (ferrule_dict){0}, results));
  OK(ferrule_dict_get(results, "output_1", &result));
  OK(ferrule_tensor_describe(result, &found));
  CHECK(found.data == x);
  printf("again\n");
  OK(ferrule_dict_create(&results));
  OK(ferrule_model_call(swap, NULL, tensors, 2, (ferrule_dict){0}, results));
  return 0;
}
