/* With -DLIBRARY, a stand-in for an MPI library of an unknown interface. Else, its host. */
#ifdef LIBRARY
int MPI_Initialized(int *flag) { return !(*flag = 1); }
#else
#include "check.h"

int MPI_Initialized(int *flag);

int main(void) {
  int value;
  MPI_Initialized(&value);
  ferrule_array array = SCALAR(&value, INT32);
  FAILS(ferrule_array_all_reduce(&array, "sum", 0), RUNTIME, "");
  puts(ferrule_error_message());
}
#endif
