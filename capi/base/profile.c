#include "profile.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "error.h"
#include "for_python.h"
#include "options.h"
#include "threads.h"
#include "writing.h"

typedef struct row {
  char *subject, *action, *engine;
  int64_t calls, nanoseconds, worst, bytes_copied;
  struct row *next;
} row;

atomic_bool profile_is_on;

static _Thread_local int64_t bytes_copied;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner;
static row *rows;
/* Events stream to a second name, so that memory stays flat and only a whole trace appears. */
static FILE *trace;
static char *trace_path, *partial_path;

profile_mark profile_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (profile_mark){now.tv_sec * INT64_C(1000000000) + now.tv_nsec, bytes_copied};
}

static void add_to_summary(const char *subject, const char *action, const char *engine,
                           int64_t nanoseconds, int64_t bytes) {
  row **link = &rows;
  while (*link && (strcmp((*link)->subject, subject) || strcmp((*link)->action, action) ||
                   strcmp((*link)->engine, engine))) {
    link = &(*link)->next;
  }
  if (!*link) {
    row *new = calloc(1, sizeof *new + strlen(subject) + strlen(action) + strlen(engine) + 3);
    if (!new) return;
    new->subject = (char *)(new + 1);
    new->action = stpcpy(new->subject, subject) + 1;
    new->engine = stpcpy(new->action, action) + 1;
    strcpy(new->engine, engine);
    *link = new;
  }
  row *found = *link;
  found->calls++;
  found->nanoseconds += nanoseconds;
  found->bytes_copied += bytes;
  if (nanoseconds > found->worst) found->worst = nanoseconds;
}

/* With integers only: printing a double would follow the host's locale and raise its flags. */
static void print_thousandths(FILE *file, int width, int64_t value) {
  fprintf(file, "%*" PRId64 ".%03d", width, value / 1000, (int)(value % 1000));
}

static void print_summary(void) {
  int rank = launcher_rank();
  flockfile(stderr);
  fputs("Ferrule profile", stderr);
  if (rank >= 0) fprintf(stderr, " of rank %d", rank);
  fprintf(stderr, "\n%-12s %-9s %10s %12s %14s %14s %14s  %s\n", "action", "engine", "calls",
          "total ms", "mean us", "worst us", "bytes copied", "model");
  for (const row *each = rows; each; each = each->next) {
    fprintf(stderr, "%-12s %-9s %10" PRId64, each->action, each->engine, each->calls);
    print_thousandths(stderr, 9, each->nanoseconds / 1000);
    print_thousandths(stderr, 11, each->nanoseconds / each->calls);
    print_thousandths(stderr, 11, each->worst);
    fprintf(stderr, " %14" PRId64 "  %s\n", each->bytes_copied, each->subject);
  }
  funlockfile(stderr);
}

static void trace_string(const char *key, const char *text) {
  fprintf(trace, "\"%s\":\"", key);
  for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
    fprintf(trace, *byte < ' ' || *byte == '"' || *byte == '\\' ? "\\u%04x" : "%c", *byte);
  }
  fputs("\",", trace);
}

static void add_to_trace(const char *subject, const char *action, const char *engine, int64_t start,
                         int64_t nanoseconds, int64_t bytes) {
  fputs(",\n{", trace);
  trace_string("name", action);
  trace_string("cat", engine);
  fprintf(trace, "\"ph\":\"X\",\"pid\":%d,\"tid\":%ld,\"ts\":", owner, syscall(SYS_gettid));
  print_thousandths(trace, 0, start);
  fputs(",\"dur\":", trace);
  print_thousandths(trace, 0, nanoseconds);
  fputs(",\"args\":{", trace);
  trace_string("model", subject);
  trace_string("engine", engine);
  fprintf(trace, "\"bytes_copied\":%" PRId64 "}}", bytes);
}

void profile_record(profile_mark start, const char *subject, const char *action,
                    const char *engine) {
  profile_mark end = profile_now();
  int64_t nanoseconds = end.nanoseconds - start.nanoseconds;
  int64_t bytes = end.bytes_copied - start.bytes_copied;
  pthread_mutex_lock(&lock);
  if (trace) {
    add_to_trace(subject, action, engine, start.nanoseconds, nanoseconds, bytes);
  } else if (profile_is_on) {
    add_to_summary(subject, action, engine, nanoseconds, bytes);
  }
  pthread_mutex_unlock(&lock);
}

static void finish_trace(void) {
  fputs("\n]}\n", trace);
  if (fclose(trace) != 0 || rename(partial_path, trace_path) != 0) {
    fprintf(stderr, "Ferrule: the trace %s could not be written (%s).\n", trace_path,
            strerror(errno));
    unlink(partial_path);
  }
  trace = NULL;
}

static void finish(void) {
  pthread_mutex_lock(&lock);
  const bool is_held = size_signal_hold(); /* standard error may be a file */
  if (profile_is_on) trace ? finish_trace() : print_summary();
  size_signal_drop(is_held);
  profile_is_on = false;
  pthread_mutex_unlock(&lock);
}

/* A child of the host must not write its parent's events a second time. */
static void before_fork(void) {
  pthread_mutex_lock(&lock);
  if (trace) fflush(trace);
}

static void after_fork(void) {
  if (getpid() != owner) profile_is_on = false;
  pthread_mutex_unlock(&lock);
}

/* Each rank gets a file of its own. The path is made absolute, as the host may change directory. */
static ferrule_status open_trace(const char *setting) {
  char rank[16] = "", *folder = *setting == '/' ? NULL : getcwd(NULL, 0);
  if (launcher_rank() >= 0) snprintf(rank, sizeof rank, ".%d", launcher_rank());
  int stem = (int)(strlen(setting) - strlen(".json"));
  int length = asprintf(&trace_path, "%s%s%.*s%s%s", folder ? folder : "", folder ? "/" : "", stem,
                        setting, rank, setting + stem);
  free(folder);
  if (length < 0 || asprintf(&partial_path, "%s.%d.partial", trace_path, getpid()) < 0) {
    return fail_memory();
  }
  struct stat earlier;
  bool replaces = stat(trace_path, &earlier) == 0;
  if (replaces && !S_ISREG(earlier.st_mode)) {
    return fail(FERRULE_ERROR_FILE, "%s is no regular file. Correct FERRULE_PROFILE.", trace_path);
  }
  unlink(partial_path); /* a killed process may have had our number */
  trace = file_create(partial_path, 0666, replaces ? &earlier : NULL);
  if (!trace) {
    return fail(FERRULE_ERROR_FILE, "%s cannot be written (%s). Correct FERRULE_PROFILE.",
                trace_path, strerror(errno));
  }
  fprintf(
      trace,
      "{\"displayTimeUnit\":\"ns\",\"otherData\":{\"ferrule_trace_version\":1},\"traceEvents\":[\n"
      "{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"name\":\"ferrule%s\"}}",
      getpid(), rank);
  return FERRULE_OK;
}

static ferrule_status turn_on(const char *setting) {
  const char *extension = strrchr(setting, '.');
  if (extension && strcmp(word_from(extension).text, ".json") == 0) {
    TRY(open_trace(setting));
  } else if (strcmp(setting, "1") != 0 && strcmp(word_from(setting).text, "summary") != 0) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "FERRULE_PROFILE is \"%s\". Set it to 1 for a summary, or to a path that ends in "
                ".json for a trace.",
                setting);
  }
  owner = getpid();
  atexit(finish);
  pthread_atfork(before_fork, after_fork, after_fork);
  profile_is_on = true;
  return FERRULE_OK;
}

ferrule_status profile_configure(void) {
  char setting[PATH_MAX];
  if (!text_from_environment("FERRULE_PROFILE", setting, sizeof setting)) return FERRULE_OK;
  if (strcmp(setting, "0") == 0) return FERRULE_OK;
  pthread_mutex_lock(&lock);
  ferrule_status status = owner ? FERRULE_OK : turn_on(setting);
  pthread_mutex_unlock(&lock);
  return status;
}

ferrule_status ferrule_internal_profile_configure(int32_t *is_on) {
  TRY(profile_configure());
  *is_on = profile_is_on;
  return FERRULE_OK;
}

void ferrule_internal_profile_copied(int64_t bytes) { bytes_copied += bytes; }

void ferrule_internal_profile_now(int64_t *nanoseconds, int64_t *bytes) {
  profile_mark now = profile_now();
  *nanoseconds = now.nanoseconds, *bytes = now.bytes_copied;
}

void ferrule_internal_profile_record(int64_t nanoseconds, int64_t bytes, const char *subject,
                                     const char *action, const char *engine) {
  if (profiling()) profile_record((profile_mark){nanoseconds, bytes}, subject, action, engine);
}
