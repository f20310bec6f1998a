/* As under a security policy that keeps read-only pages so. The loader does not come this way. */
#include <errno.h>
#include <stddef.h>

int mprotect(void *address, size_t size, int protection) {
  (void)address, (void)size, (void)protection;
  errno = EACCES;
  return -1;
}
