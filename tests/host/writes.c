/* Usage: writes MODEL BYTES COMMAND... where a command is call, fail, flush or save PATH. It limits
 * the size of files to BYTES and loads the model, which takes rows of 3. Prints the message of each
 * command that fails, and at the end whether it finds SIGXFSZ as it left it. */
#include <signal.h>
#include <sys/resource.h>

#include "check.h"

enum { ROWS = 1000 };

static ferrule_status call(ferrule_model net, int64_t rows_of_result) {
  static float x[ROWS * 3], y[ROWS * 3];
  ferrule_array input, output;
  OK(ferrule_array_init(&input, x, FERRULE_REAL32, 2, (int64_t[]){ROWS, 3}));
  OK(ferrule_array_init(&output, y, FERRULE_REAL32, 2, (int64_t[]){rows_of_result, 3}));
  return ferrule_model_forward(net, &input, 1, &output, 1);
}

int main(int count, char **words) {
  const rlim_t most = (rlim_t)atol(words[2]);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){most, most});
  signal(SIGXFSZ, SIG_DFL);
  ferrule_model net = {0};
  OK(ferrule_model_load(words[1], NULL, &net));
  for (int i = 3; i < count; i++) {
    ferrule_status status = FERRULE_OK;
    if (!strcmp(words[i], "call")) status = call(net, ROWS);
    if (!strcmp(words[i], "fail")) status = call(net, 1);
    if (!strcmp(words[i], "flush")) fflush(NULL);
    if (!strcmp(words[i], "save")) status = ferrule_model_save_state(net, words[++i]);
    if (status != FERRULE_OK) puts(ferrule_error_message());
  }
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  const int is_kept = !sigismember(&blocked, SIGXFSZ) && signal(SIGXFSZ, SIG_DFL) == SIG_DFL;
  puts(is_kept ? "signal kept" : "signal changed");
  return 0;
}
