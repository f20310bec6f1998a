/* Options as people give them: blanks around a value do not count, nor does the case of a word.
 * ferrule/_base/options.py has the same rules. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  char text[64];
} option_word;

/* `given`, which may be NULL, in lower case and without blanks around it. A long one is cut. */
option_word word_from(const char *given);

/* The same for an environment variable, which is empty if it is not set. */
option_word word_from_environment(const char *name);

/* Copies a variable whose case matters, such as a path, without blanks around it. Says whether
 * anything is left. */
bool text_from_environment(const char *name, char *text, size_t room);
