/* MPI_THREAD_FUNNELED, in a thread with a small stack. It counts who calls MPI_Allreduce. */
#include <mpi.h>
#include <pthread.h>

#include "check.h"

static int on_main, elsewhere;

int MPI_Allreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op operation,
                  MPI_Comm comm) {
  int is_main;
  MPI_Is_thread_main(&is_main);
  *(is_main ? &on_main : &elsewhere) = 1;
  return PMPI_Allreduce(from, to, count, type, operation, comm);
}

static void *simulate(void *unused) {
  int provided;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  load("dense.pt"); /* which preloads, and imports torch on this stack */
  float values[] = {1, 2, 3};
  ferrule_array x = ARRAY(values, REAL32, 3);
  int32_t world = MPI_Comm_c2f(MPI_COMM_WORLD);
  OK(ferrule_array_all_reduce(&x, "sum", world));
  FAILS(ferrule_array_all_reduce(&x, "mode", world), ARGUMENT, "mode");
  printf("on the main thread: %d, elsewhere: %d\n", on_main, elsewhere);
  MPI_Finalize();
  puts("finalised");
  return unused;
}

int main(void) {
  setvbuf(stdout, NULL, _IONBF, 0);
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 512 << 10);
  CHECK(pthread_create(&thread, &attributes, simulate, NULL) == 0);
  return pthread_join(thread, NULL);
}
