/* Makes a known number of calls on each engine, and leaves the folder before it exits. */
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

int main(void) {
  float x[30] = {0}, y[20];
  double wide_x[30] = {0};
  ferrule_model native = load("dense.pt"), torch = load_on("dense.pt", "torch", 1);
  for (int call = 0; call < 5; call++) {
    OK(forward(native, ARRAY(x, REAL32, 10, 3), ARRAY(y, REAL32, 10, 2)));
  }
  OK(forward(torch, ARRAY(x, REAL32, 10, 3), ARRAY(y, REAL32, 10, 2)));
  OK(forward(torch, ARRAY(x, REAL32, 10, 3), ARRAY(y, REAL32, 10, 2)));
  OK(forward(torch, ARRAY(wide_x, REAL64, 10, 3), ARRAY(y, REAL32, 10, 2)));
  OK(ferrule_model_release(&native));
  if (fork() == 0) exit(0);
  wait(NULL);
  return chdir("/");
}
