/* Writing files. A write beyond `ulimit -f` raises SIGXFSZ, which would kill the host. Here it only
 * fails, with EFBIG. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

/* A stream into a new file, or NULL. The file has `mode` less the umask, or else the owner and
 * permissions of `earlier`, which it is to replace. Only `fclose` needs checking: it succeeds if
 * all that was written is on the disk, and otherwise sets errno to the first cause. */
FILE *file_create(const char *path, mode_t mode, const struct stat *earlier);

/* For writes that go another way. Between the two, this thread's writes raise no SIGXFSZ. */
bool size_signal_hold(void);
void size_signal_drop(bool is_held);
