#include "seed.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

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

int64_t seed_at_random(void) {
  uint32_t word;
  if (getrandom(&word, sizeof word, GRND_NONBLOCK) != sizeof word) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    word = (uint32_t)now.tv_nsec ^ (uint32_t)now.tv_sec * 2654435761u ^ (uint32_t)getpid() << 15;
  }
  return word >> 1;
}
