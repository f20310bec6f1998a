/* The ONNX Runtime baseline, through its C interface: inputs and outputs are bound to the caller's
 * arrays once, all graph optimisations are on, and a call is one RunWithBinding.
 *
 * The wheel has the library but no header. The interface is a table of functions that only ever
 * grows at its end, so the few that we need are named here by position. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "baseline.h"

enum {
  GET_ERROR_MESSAGE = 2,
  CREATE_ENV = 3,
  DISABLE_TELEMETRY_EVENTS = 6,
  CREATE_SESSION = 7,
  CREATE_SESSION_OPTIONS = 10,
  SET_GRAPH_OPTIMIZATION_LEVEL = 23,
  SET_INTRA_OP_THREADS = 24,
  CREATE_RUN_OPTIONS = 39,
  CREATE_TENSOR_WITH_DATA = 49,
  CREATE_CPU_MEMORY_INFO = 69,
  RUN_WITH_BINDING = 133,
  CREATE_IO_BINDING = 134,
  BIND_INPUT = 136,
  BIND_OUTPUT = 137
};
enum { API_VERSION = 16, LOG_ERRORS = 3, OPTIMIZE_ALL = 99, TYPE_FLOAT = 1, TYPE_DOUBLE = 11 };

typedef void (*function)(void);
struct api_base {
  const function *(*get_api)(uint32_t version);
};

struct baseline {
  void *session, *binding, *memory, *run_options;
};

static const function *api;
static void *environment;

static void require(void *failure) {
  if (!failure) return;
  fprintf(stderr, "ONNX Runtime: %s\n", ((const char *(*)(void *))api[GET_ERROR_MESSAGE])(failure));
  exit(1);
}

#define CALL(entry, types, ...) require(((void *(*)types)api[entry])(__VA_ARGS__))

static void start(void) {
  /* Before the library loads, since it reports its use over the network by default. */
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);
  void *library = dlopen(ONNXRUNTIME_LIBRARY, RTLD_NOW);
  if (!library) {
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
  }
  const struct api_base *(*get_base)(void);
  *(void **)&get_base = dlsym(library, "OrtGetApiBase");
  api = get_base()->get_api(API_VERSION);
  CALL(CREATE_ENV, (int, const char *, void **), LOG_ERRORS, "baseline", &environment);
  CALL(DISABLE_TELEMETRY_EVENTS, (void *), environment);
}

baseline *baseline_open(const char *path, int32_t threads, int32_t is_potential) {
  (void)is_potential;
  if (!api) start();
  baseline *self = malloc(sizeof *self);
  void *options;
  CALL(CREATE_SESSION_OPTIONS, (void **), &options);
  CALL(SET_GRAPH_OPTIMIZATION_LEVEL, (void *, int), options, OPTIMIZE_ALL);
  CALL(SET_INTRA_OP_THREADS, (void *, int), options, threads);
  CALL(CREATE_SESSION, (void *, const char *, void *, void **), environment, path, options,
       &self->session);
  CALL(CREATE_IO_BINDING, (void *, void **), self->session, &self->binding);
  CALL(CREATE_CPU_MEMORY_INFO, (int, int, void **), 0, 0, &self->memory);
  CALL(CREATE_RUN_OPTIONS, (void **), &self->run_options);
  return self;
}

void baseline_bind(baseline *self, int32_t is_output, int32_t index, const char *key, void *data,
                   const char *dtype, int32_t rank, const int64_t *shape) {
  (void)index;
  int is_double = strcmp(dtype, "float64") == 0;
  size_t bytes = is_double ? sizeof(double) : sizeof(float);
  for (int32_t axis = 0; axis < rank; axis++) bytes *= (size_t)shape[axis];
  void *value;
  CALL(CREATE_TENSOR_WITH_DATA, (void *, void *, size_t, const int64_t *, size_t, int, void **),
       self->memory, data, bytes, shape, (size_t)rank, is_double ? TYPE_DOUBLE : TYPE_FLOAT,
       &value);
  CALL(is_output ? BIND_OUTPUT : BIND_INPUT, (void *, const char *, void *), self->binding, key,
       value);
}

void baseline_call(baseline *self) {
  CALL(RUN_WITH_BINDING, (void *, void *, void *), self->session, self->run_options, self->binding);
}
