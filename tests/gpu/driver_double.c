/* Once preloaded, the file that DRIVER names seems to be there. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int access(const char *path, int mode) {
  return strcmp(path, getenv("DRIVER")) ? faccessat(AT_FDCWD, path, mode, 0) : 0;
}
