/* Opens the library privately, closes it, and opens it again. */
#include <dlfcn.h>
#include <ferrule.h>
#include <stdio.h>

#define FIND(name) ((__typeof__(name) *)dlsym(library, #name))

int main(int count, char **arguments) {
  for (int round = 0; round < 2 && count == 2; round++) {
    void *library = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
    if (!library) return puts(dlerror());
    ferrule_model net = {0};
    float x[] = {1, 2, 3}, y[2];
    ferrule_array input, output;
    if (FIND(ferrule_array_init)(&input, x, FERRULE_REAL32, 2, (int64_t[]){1, 3}) ||
        FIND(ferrule_array_init)(&output, y, FERRULE_REAL32, 2, (int64_t[]){1, 2}) ||
        FIND(ferrule_model_load)("dense.pt", &(ferrule_load_options){.engine = "torch"}, &net) ||
        FIND(ferrule_model_forward)(net, &input, 1, &output, 1)) {
      return puts(FIND(ferrule_error_message)());
    }
    printf("%g\n", y[0]);
    dlclose(library);
  }
  return 0;
}
