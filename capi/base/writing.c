#include "writing.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static sigset_t size_signal(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGXFSZ);
  return set;
}

/* The signal goes to the thread that wrote, so other threads and the host's handler can stay. */
bool size_signal_hold(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY) return false;
  sigset_t set = size_signal(), before;
  return pthread_sigmask(SIG_BLOCK, &set, &before) == 0 && !sigismember(&before, SIGXFSZ);
}

void size_signal_drop(bool is_held) {
  if (!is_held) return;
  const int error = errno;
  const sigset_t set = size_signal();
  sigtimedwait(&set, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_UNBLOCK, &set, NULL);
  errno = error;
}

/* The stream is one of our own making, since the host's fflush(NULL) or exit writes it out too. */
typedef struct {
  int descriptor, error;
} output;

static ssize_t write_output(void *cookie, const char *data, size_t size) {
  output *self = cookie;
  const bool is_held = size_signal_hold();
  size_t done = 0;
  while (done < size && !self->error) {
    const ssize_t count = write(self->descriptor, data + done, size - done);
    if (count >= 0) done += (size_t)count;
    if (count < 0 && errno != EINTR) self->error = errno;
  }
  size_signal_drop(is_held);
  return (ssize_t)done;
}

static int seek_output(void *cookie, off64_t *offset, int whence) {
  *offset = lseek64(((output *)cookie)->descriptor, *offset, whence);
  return *offset < 0 ? -1 : 0;
}

static int close_output(void *cookie) {
  output *self = cookie;
  int error = self->error;
  if (!error && fsync(self->descriptor) != 0) error = errno;
  if (close(self->descriptor) != 0 && !error) error = errno;
  free(self);
  if (error) errno = error;
  return error ? EOF : 0;
}

FILE *file_create(const char *path, mode_t mode, const struct stat *earlier) {
  if (earlier) mode = earlier->st_mode & 0777;
  const int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor < 0) return NULL;
  if (earlier && fchown(descriptor, earlier->st_uid, earlier->st_gid) != 0) errno = 0;
  if (earlier) fchmod(descriptor, mode); /* the umask may have taken some away */
  const cookie_io_functions_t functions = {NULL, write_output, seek_output, close_output};
  output *self = malloc(sizeof *self);
  if (self) *self = (output){.descriptor = descriptor};
  FILE *file = self ? fopencookie(self, "w", functions) : NULL;
  if (!file) free(self), close(descriptor);
  return file;
}
