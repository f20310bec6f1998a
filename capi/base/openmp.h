/* The process's OpenMP runtime, if it has one. Ferrule itself links none. */
#pragma once

typedef struct {
  int (*in_parallel)(void);
  int (*get_max_threads)(void);
  void (*set_num_threads)(int);
  void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
} openmp_runtime;

/* NULL if none was loaded when openmp_search last ran. */
const openmp_runtime *openmp_current(void);

/* Looks again, after libraries were loaded. */
void openmp_search(void);
