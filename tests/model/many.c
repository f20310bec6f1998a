/* Loads a bundle more often than it may open files. Prints the error once it may open none. */
#include "check.h"

int main(int count, char **words) {
  ferrule_model nets[40] = {{0}};
  CHECK(count == 2);
  for (int i = 1; i < 40; i++) OK(ferrule_model_load(words[1], NULL, &nets[i]));
  while (fopen(words[1], "rb")) continue;
  CHECK(ferrule_model_load(words[1], NULL, &nets[0]) == FERRULE_ERROR_FILE);
  puts(ferrule_error_message());
  return 0;
}
