/* Ferrule links no MPI, so the few functions and constants that it needs are looked up. */
#include "mpi.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/mpi_names.h"
#include "base/mpi_state.h"
#include "native/fpguard.h"
#include "python/runtime.h"

/* A pointer in Open MPI and an int in MPICH: either way an argument in one register. */
typedef intptr_t handle;

/* Before MPI 4, a count is a C int, and some libraries count bytes in one. */
enum { MOST_BYTES = 1 << 30 };

typedef struct {
  const char *in_open_mpi; /* a symbol's name */
  int in_mpich;
} constant;

static const constant types[] = {
    [FERRULE_REAL32] = {"ompi_mpi_float", 0x4c00040a},
    [FERRULE_REAL64] = {"ompi_mpi_double", 0x4c00080b},
    [FERRULE_INT8] = {"ompi_mpi_int8_t", 0x4c000137},
    [FERRULE_INT16] = {"ompi_mpi_int16_t", 0x4c000238},
    [FERRULE_INT32] = {"ompi_mpi_int32_t", 0x4c000439},
    [FERRULE_INT64] = {"ompi_mpi_int64_t", 0x4c00083a},
    [FERRULE_UINT8] = {"ompi_mpi_uint8_t", 0x4c00013b},
    [FERRULE_BOOL] = {"ompi_mpi_uint8_t", 0x4c00013b},
    [FERRULE_COMPLEX64] = {"ompi_mpi_c_float_complex", 0x4c000840},
    [FERRULE_COMPLEX128] = {"ompi_mpi_c_double_complex", 0x4c001041},
};
static const constant operations[] = {{"ompi_mpi_op_max", 0x58000001},
                                      {"ompi_mpi_op_min", 0x58000002},
                                      {"ompi_mpi_op_sum", 0x58000003},
                                      {"ompi_mpi_op_prod", 0x58000004}};
static const constant comm_self = {"ompi_mpi_comm_self", 0x44000001},
                      comm_null = {"ompi_mpi_comm_null", 0x04000000};
enum { TYPES = sizeof types / sizeof *types, OPERATIONS = sizeof operations / sizeof *operations };

static struct {
  atomic_bool is_bound;
  void *library, *in_place;
  bool is_open_mpi;
  handle types[TYPES], operations[OPERATIONS];
  int serial_key;
  int (*Finalized)(int *);
  handle (*Comm_f2c)(int);
  int (*Allreduce)(void *, void *, int, handle, handle, handle);
  int (*Reduce)(void *, void *, int, handle, handle, int, handle);
  int (*Bcast)(void *, int, handle, int, handle);
} mpi;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Calls one of the rarer functions, whose parameters have these types. */
#define CALL(name, ...) ((int (*)(__VA_ARGS__))symbol("MPI_" #name))

static void *symbol(const char *name) { return dlsym(mpi.library, name); }

static handle value_of(constant of) {
  return mpi.is_open_mpi ? (handle)symbol(of.in_open_mpi) : of.in_mpich;
}

/* A plugin, or a Python host, may have opened MPI without making its symbols global. */
static void *find_private_library(void) {
  FILE *maps = fopen("/proc/self/maps", "re");
  char *line = NULL;
  size_t room = 0;
  void *found = NULL;
  while (maps && !found && getline(&line, &room, maps) > 0) {
    line[strcspn(line, "\n")] = '\0';
    const char *path = strchr(line, '/');
    if (!path || strncmp(strrchr(path, '/'), "/libmpi", strlen("/libmpi")) != 0) continue;
    void *library = dlopen(path, RTLD_NOLOAD | RTLD_LAZY);
    if (library && mpi_says(library, "MPI_Initialized")) found = library;
    if (library && !found) dlclose(library);
  }
  free(line);
  if (maps) fclose(maps);
  return found;
}

/* From an archive, a linker takes only what the program itself calls. */
static ferrule_status require_names(const char *const *names) {
  while (*names && symbol(*names)) names++;
  if (!*names) return FERRULE_OK;
  return fail(FERRULE_ERROR_RUNTIME,
              "a communicator was passed, but the program lacks %s. Link MPI as a shared library, "
              "or its archive whole.",
              *names);
}

#define AS_TEXT(name) #name,

static ferrule_status bind_library(void) {
  mpi.library = RTLD_DEFAULT;
  if (!mpi_says(RTLD_DEFAULT, "MPI_Initialized") && !(mpi.library = find_private_library())) {
    return fail(FERRULE_ERROR_RUNTIME,
                "a communicator was passed, but MPI has not been initialised in this process, and "
                "Ferrule never does that. Call MPI_Init first, in a program that links MPI as a "
                "shared library.");
  }
  mpi.is_open_mpi = symbol("ompi_mpi_comm_world");
  if (!mpi.is_open_mpi && !symbol("MPIR_Dup_fn")) {
    return fail(FERRULE_ERROR_RUNTIME,
                "the program's MPI shows neither Open MPI's interface nor MPICH's. Link one that "
                "does, as a shared library.");
  }
  TRY(require_names((const char *[]){MPI_FUNCTIONS(AS_TEXT) NULL}));
  if (mpi.is_open_mpi) TRY(require_names((const char *[]){NAMES_IN_OPEN_MPI(AS_TEXT) NULL}));
  mpi.in_place = mpi.is_open_mpi ? (void *)1 : (void *)-1;
  for (int each = 0; each < TYPES; each++)
    if (types[each].in_mpich) mpi.types[each] = value_of(types[each]);
  for (int each = 0; each < OPERATIONS; each++) mpi.operations[each] = value_of(operations[each]);
  mpi.Finalized = symbol("MPI_Finalized");
  mpi.Comm_f2c = symbol("MPI_Comm_f2c");
  mpi.Allreduce = symbol("MPI_Allreduce");
  mpi.Reduce = symbol("MPI_Reduce");
  mpi.Bcast = symbol("MPI_Bcast");
  mpi.is_bound = true;
  return FERRULE_OK;
}

static bool has_ended(void) {
  int answer;
  return mpi.Finalized(&answer) != 0 || answer;
}

static ferrule_status require_running(void) {
  if (!mpi.is_bound) {
    pthread_mutex_lock(&lock);
    const ferrule_status status = mpi.is_bound ? FERRULE_OK : bind_library();
    pthread_mutex_unlock(&lock);
    TRY(status);
  }
  if (!has_ended()) return FERRULE_OK;
  return fail(FERRULE_ERROR_RUNTIME, "MPI has been finalised. Make this call before MPI_Finalize.");
}

/* Only a host whose error handler returns ever sees a code. */
static ferrule_status checked(int code) {
  return code ? fail(FERRULE_ERROR_RUNTIME, "MPI has failed with the code %d.", code) : FERRULE_OK;
}

static handle communicator(int32_t comm) { return mpi.is_open_mpi ? mpi.Comm_f2c(comm) : comm; }

/* As far as one can tell without calling MPI on it, which aborts if it is none. */
static bool may_be_communicator(int32_t comm) {
  if (mpi.is_open_mpi) return communicator(comm) && communicator(comm) != value_of(comm_null);
  const uint32_t type = (uint32_t)comm >> 26 & 15, storage = (uint32_t)comm >> 30;
  return type == 1 && storage != 0;
}

ferrule_status ferrule_internal_ranks_open(int32_t comm, ranks *self) {
  TRY(require_running());
  if (!may_be_communicator(comm)) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "comm is %d, which is null, freed or no communicator. Pass one that this rank "
                "belongs to: with mpi_f08 its MPI_VAL, and in C the result of MPI_Comm_c2f.",
                comm);
  }
  int is_inter;
  TRY(checked(CALL(Comm_test_inter, handle, int *)(communicator(comm), &is_inter)));
  if (is_inter)
    return fail(FERRULE_ERROR_ARGUMENT, "comm is an intercommunicator. Merge it first.");
  self->comm = comm;
  TRY(checked(CALL(Comm_rank, handle, int *)(communicator(comm), &self->rank)));
  return checked(CALL(Comm_size, handle, int *)(communicator(comm), &self->size));
}

ferrule_status ranks_duplicate(ranks *self) {
  handle copy = 0;
  TRY(checked(CALL(Comm_dup, handle, handle *)(communicator(self->comm), &copy)));
  self->comm = mpi.is_open_mpi ? CALL(Comm_c2f, handle)(copy) : (int32_t)copy;
  return FERRULE_OK;
}

void ranks_free(ranks self) {
  if (!has_ended()) CALL(Comm_free, handle *)(&(handle){communicator(self.comm)});
}

ferrule_status ferrule_internal_ranks_reduce(ranks self, void *data, int64_t count, int32_t dtype,
                                             const char *operation, int32_t root) {
  TRY(require_running());
  int which = 0;
  while (which < OPERATIONS - 1 && !strstr(operations[which].in_open_mpi, operation)) which++;
  const handle comm = communicator(self.comm), type = mpi.types[dtype], how = mpi.operations[which];
  const int64_t size = (int64_t)dtype_size(dtype), most = MOST_BYTES / size;
  const fp_state host = fp_enter();
  int code = 0;
  for (int64_t done = 0; !code && done < count; done += most) {
    const int length = (int)(count - done < most ? count - done : most);
    void *piece = (char *)data + done * size;
    if (root == FERRULE_INTERNAL_ALL_RANKS) {
      code = mpi.Allreduce(mpi.in_place, piece, length, type, how, comm);
    } else if (root == self.rank) {
      code = mpi.Reduce(mpi.in_place, piece, length, type, how, root, comm);
    } else {
      code = mpi.Reduce(piece, NULL, length, type, how, root, comm);
    }
  }
  fp_leave(host);
  return checked(code);
}

ferrule_status ferrule_internal_ranks_broadcast(ranks self, void *data, int64_t size,
                                                int32_t root) {
  for (int64_t done = 0; done < size; done += MOST_BYTES) {
    const int length = (int)(size - done < MOST_BYTES ? size - done : MOST_BYTES);
    TRY(checked(mpi.Bcast((char *)data + done, length, mpi.types[FERRULE_UINT8], root,
                          communicator(self.comm))));
  }
  return FERRULE_OK;
}

ferrule_status ferrule_internal_ranks_gather(ranks self, const void *own, void *all,
                                             const int32_t *sizes, const int32_t *places) {
  const handle byte = mpi.types[FERRULE_UINT8];
  return checked(CALL(Gatherv, const void *, int, handle, void *, const int *, const int *, handle,
                      int, handle)(own, sizes[self.rank], byte, all, sizes, places, byte, 0,
                                   communicator(self.comm)));
}

/* ---- Serial numbers, which are attributes ---- */

static int copy_nothing(handle comm, int key, void *state, void *value, void *copy, int *is_kept) {
  (void)comm, (void)key, (void)state, (void)value, (void)copy;
  return *is_kept = 0;
}

/* MPI_Finalize starts by deleting the attributes of COMM_SELF. The one with no value marks that. */
static int on_deletion(handle comm, int key, void *value, void *state) {
  (void)comm, (void)key, (void)state;
  if (!value && runtime_is_connected()) runtime_call("comm_finalize", "#", 1);
  return 0;
}

static ferrule_status new_key(int *key) {
  return checked(CALL(Comm_create_keyval, void *, void *, int *, void *)(copy_nothing, on_deletion,
                                                                         key, NULL));
}

static ferrule_status find_serial(handle comm, intptr_t *serial) {
  static intptr_t latest;
  int (*set)(handle, int, void *) = symbol("MPI_Comm_set_attr"), key, is_set;
  if (!latest) {
    TRY(new_key(&key));
    TRY(checked(set(value_of(comm_self), key, NULL)));
    TRY(new_key(&mpi.serial_key));
  }
  TRY(checked(
      CALL(Comm_get_attr, handle, int, void *, int *)(comm, mpi.serial_key, serial, &is_set)));
  return is_set ? FERRULE_OK : checked(set(comm, mpi.serial_key, (void *)(*serial = ++latest)));
}

ferrule_status ferrule_internal_ranks_serial(ranks self, int64_t *serial) {
  intptr_t found = 0;
  pthread_mutex_lock(&lock);
  const ferrule_status status = find_serial(communicator(self.comm), &found);
  pthread_mutex_unlock(&lock);
  *serial = found;
  return status;
}
