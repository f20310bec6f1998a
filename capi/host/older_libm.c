/* glibc 2.35 and 2.38 gave these functions new versions, which differ only in dropping an obsolete
 * way to report errors. Conda's compilers link against an older glibc, and refuse a library that
 * needs them. So the shared library's calls are led here, by --wrap, and on to the first version.
 */
#include <math.h>

#if defined(__GLIBC__) && defined(__x86_64__)
#define FIRST_VERSION(name) __asm__(".symver older_" #name "," #name "@GLIBC_2.2.5");
#elif defined(__GLIBC__) && defined(__aarch64__)
#define FIRST_VERSION(name) __asm__(".symver older_" #name "," #name "@GLIBC_2.17");
#endif

#ifdef FIRST_VERSION
#define WRAP(real, name)         \
  FIRST_VERSION(name)            \
  real older_##name(real, real); \
  real __wrap_##name(real a, real b) { return older_##name(a, b); }
#else
#define WRAP(real, name)          \
  real __real_##name(real, real); \
  real __wrap_##name(real a, real b) { return __real_##name(a, b); }
#endif

WRAP(double, hypot)
WRAP(float, hypotf)
WRAP(double, fmod)
WRAP(float, fmodf)
