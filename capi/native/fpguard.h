/* Runs kernels in the default floating-point state, and then gives the host its own back.
 *
 * Only the vector unit's register is touched, and it is written only if it must be: <fenv.h> also
 * saves the x87 state, which costs more than a small network does.
 */
#pragma once

#include <stdint.h>

#if defined(__x86_64__)

typedef uint32_t fp_state;

enum { MXCSR_FLAGS = 0x3f, MXCSR_DEFAULT = 0x1f80 };

static inline fp_state read_mxcsr(void) {
  fp_state state;
  __asm__ volatile("stmxcsr %0" : "=m"(state) : : "memory");
  return state;
}

static inline void write_mxcsr(fp_state state) {
  __asm__ volatile("ldmxcsr %0" : : "m"(state) : "memory");
}

static inline fp_state fp_enter(void) {
  fp_state host = read_mxcsr();
  if ((host & ~MXCSR_FLAGS) != MXCSR_DEFAULT) write_mxcsr(MXCSR_DEFAULT | (host & MXCSR_FLAGS));
  return host;
}

static inline void fp_leave(fp_state host) {
  if (read_mxcsr() != host) write_mxcsr(host);
}

#elif defined(__aarch64__)

typedef struct {
  uint64_t control, status;
} fp_state;

static inline fp_state fp_enter(void) {
  fp_state host;
  __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr"
                   : "=r"(host.control), "=r"(host.status)::"memory");
  if (host.control) __asm__ volatile("msr fpcr, xzr" : : : "memory");
  return host;
}

static inline void fp_leave(fp_state host) {
  if (host.control) __asm__ volatile("msr fpcr, %0" : : "r"(host.control) : "memory");
  __asm__ volatile("msr fpsr, %0" : : "r"(host.status) : "memory");
}

#else
#include <fenv.h>

typedef fenv_t fp_state;

static inline fp_state fp_enter(void) {
  fp_state host;
  fegetenv(&host);
  fesetenv(FE_DFL_ENV);
  return host;
}

static inline void fp_leave(fp_state host) { fesetenv(&host); }

#endif
