/* With -DLIBRARY, a stand-in for an MPI library that mpi4py was not built for. Else, its host. */
#ifdef LIBRARY
int MPI_Initialized(int *flag) { return !(*flag = 1); }
int MPI_Get_version(int *major, int *minor) { return !(*major = *minor = 3); }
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
