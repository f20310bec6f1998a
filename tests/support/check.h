/* Checks for C test programs. Each passed CASE prints "ok <name>", which pytest collects. */
#pragma once

#include <ferrule.h>
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local jmp_buf *current_case;

__attribute__((noreturn)) static inline void abandon_case(void) {
  if (current_case) longjmp(*current_case, 1);
  exit(99);
}

static inline void run_case(void (*body)(void), const char *name) {
  jmp_buf escape;
  current_case = &escape;
  if (setjmp(escape) == 0) {
    body();
    printf("ok %s\n", name);
    fflush(stdout);
  }
  current_case = NULL;
}

#define CHECK(condition)                                                               \
  do {                                                                                 \
    if (!(condition)) {                                                                \
      fprintf(stderr, "%s:%d: %s\nlast message: %s\n", __FILE__, __LINE__, #condition, \
              ferrule_error_message());                                                \
      abandon_case();                                                                  \
    }                                                                                  \
  } while (0)

#define OK(call) CHECK((call) == FERRULE_OK)

/* The call fails with this status, and its message holds these words. */
#define FAILS(call, status, words) \
  CHECK((call) == FERRULE_ERROR_##status && strstr(ferrule_error_message(), words))

#define CASE(name) run_case(name, #name)

/* A contiguous array with the listed extents. */
#define ARRAY(data, dtype, ...)                                                       \
  describe(data, FERRULE_##dtype, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
           (int64_t[]){__VA_ARGS__})
#define SCALAR(data, dtype) describe(data, FERRULE_##dtype, 0, NULL)

static inline ferrule_array describe(void *data, int32_t dtype, int32_t rank,
                                     const int64_t *shape) {
  ferrule_array array;
  OK(ferrule_array_init(&array, data, dtype, rank, shape));
  return array;
}

static inline ferrule_array keyed(const char *key, ferrule_array array) {
  array.key = key;
  return array;
}

static inline ferrule_model load_on(const char *path, const char *engine, int32_t threads) {
  ferrule_model model = {0};
  OK(ferrule_model_load(path, &(ferrule_load_options){.engine = engine, .threads = threads},
                        &model));
  return model;
}

static inline ferrule_model load(const char *path) { return load_on(path, NULL, 0); }

static inline ferrule_status forward(ferrule_model model, ferrule_array input,
                                     ferrule_array output) {
  return ferrule_model_forward(model, &input, 1, &output, 1);
}

static inline ferrule_tensor borrow(ferrule_array array, int32_t requires_grad) {
  ferrule_tensor tensor = {0};
  OK(ferrule_tensor_borrow(&array, requires_grad, &tensor));
  return tensor;
}

static inline int has_fact(ferrule_model model, const char *key, const char *value) {
  const char *text;
  OK(ferrule_model_info(model, key, &text, NULL));
  return strcmp(text, value) == 0;
}

static inline int64_t live_handles(void) {
  int64_t count;
  OK(ferrule_handle_count(&count));
  return count;
}

/* Without the pages of files, which the kernel drops and reads again as it likes. */
static inline long resident_kilobytes(void) {
  long size, resident, of_files;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file && fscanf(file, "%ld %ld %ld", &size, &resident, &of_files) == 3);
  fclose(file);
  return (resident - of_files) * 4;
}

static inline int has_python(void) {
  char line[4096];
  int found = 0;
  FILE *file = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, file)) found |= strstr(line, "_cffi") != NULL;
  fclose(file);
  return found;
}
