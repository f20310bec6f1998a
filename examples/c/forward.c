/* ferrule cc forward.c -o forward && ./forward */
#include <ferrule.h>
#include <stdio.h>

int main(void) {
  float x[2][3] = {{1, 2, 3}, {4, 5, 6}}, y[2][2];
  ferrule_model net = {0};
  ferrule_array input, output;
  if (ferrule_model_load("net.pt2", NULL, &net) ||
      ferrule_array_init(&input, x, FERRULE_REAL32, 2, (int64_t[]){2, 3}) ||
      ferrule_array_init(&output, y, FERRULE_REAL32, 2, (int64_t[]){2, 2}) ||
      ferrule_model_forward(net, &input, 1, &output, 1)) {
    fprintf(stderr, "%s\n", ferrule_error_message());
    return 1;
  }
  printf("%f %f\n%f %f\n", y[0][0], y[0][1], y[1][0], y[1][1]);
  return ferrule_model_release(&net);
}
