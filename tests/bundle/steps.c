/* Usage: steps MODEL WIDTH COMMAND... where a command is call, reset, save PATH, restore PATH,
 * int KEY, real KEY or text KEY. Prints a line for each call and attribute, and at the end the
 * engine, whether Python was started, its peak memory and its private memory, in KB. */
#include <inttypes.h>

#include "check.h"

static long status_field(const char *name) {
  char line[256];
  long value = -1;
  FILE *file = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, file)) {
    if (!strncmp(line, name, strlen(name))) value = atol(line + strlen(name) + 1);
  }
  fclose(file);
  return value;
}

static void call(ferrule_model net, int64_t width) {
  static float x[2 * 4096], y[2 * 4096];
  ferrule_array input, output;
  for (int i = 0; i < 2 * width; i++) x[i] = (float)(i % 7) - 2;
  OK(ferrule_array_init(&input, x, FERRULE_REAL32, 2, (int64_t[]){2, width}));
  OK(ferrule_array_init(&output, y, FERRULE_REAL32, 2, (int64_t[]){2, width}));
  OK(ferrule_model_forward(net, &input, 1, &output, 1));
  printf("%a %a %a\n", y[0], y[1], y[2 * width - 1]);
}

int main(int count, char **words) {
  ferrule_model net = {0};
  const char *text;
  int64_t whole;
  double real;
  OK(ferrule_model_load(words[1], NULL, &net));
  for (int i = 3; i < count; i++) {
    if (!strcmp(words[i], "call")) {
      call(net, atoi(words[2]));
    } else if (!strcmp(words[i], "reset")) {
      OK(ferrule_model_reset_state(net));
    } else if (!strcmp(words[i], "save")) {
      OK(ferrule_model_save_state(net, words[++i]));
    } else if (!strcmp(words[i], "restore")) {
      OK(ferrule_model_restore_state(net, words[++i]));
    } else if (!strcmp(words[i], "int")) {
      OK(ferrule_model_attribute_int(net, words[++i], &whole));
      printf("%" PRId64 "\n", whole);
    } else if (!strcmp(words[i], "real")) {
      OK(ferrule_model_attribute_real(net, words[++i], &real));
      printf("%g\n", real);
    } else {
      OK(ferrule_model_attribute_text(net, words[++i], 1, &text, NULL));
      puts(text);
    }
  }
  OK(ferrule_model_info(net, "engine", &text, NULL));
  printf("%s %d %ld %ld\n", text, has_python(), status_field("VmHWM"), status_field("RssAnon"));
  return 0;
}
