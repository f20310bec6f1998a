#include "seed.h"

#include <errno.h>
#include <stdlib.h>

#include "error.h"
#include "options.h"

ferrule_status seed_from_environment(const int64_t **seed, int64_t *storage) {
  option_word given = word_from_environment("FERRULE_SEED");
  if (!*given.text) return FERRULE_OK;
  char *end;
  errno = 0;
  *storage = strtoll(given.text, &end, 10);
  if (errno || *end) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "FERRULE_SEED is \"%s\". Set it to an integer of at most 64 bits, or unset it.",
                given.text);
  }
  *seed = storage;
  return FERRULE_OK;
}
