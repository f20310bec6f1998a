#include "options.h"

#include <stdlib.h>
#include <string.h>

static const char blanks[] = " \t\n\v\f\r";

static bool copy_trimmed(const char *given, char *text, size_t room) {
  given = given ? given + strspn(given, blanks) : "";
  size_t length = strlen(given);
  while (length > 0 && strchr(blanks, given[length - 1])) length--;
  if (length >= room) length = room - 1;
  memcpy(text, given, length);
  text[length] = '\0';
  return length > 0;
}

option_word word_from(const char *given) {
  option_word word;
  copy_trimmed(given, word.text, sizeof word.text);
  /* Not tolower, which follows the host's locale. */
  for (char *letter = word.text; *letter; letter++) {
    if (*letter >= 'A' && *letter <= 'Z') *letter += 'a' - 'A';
  }
  return word;
}

option_word word_from_environment(const char *name) { return word_from(getenv(name)); }

bool text_from_environment(const char *name, char *text, size_t room) {
  return copy_trimmed(getenv(name), text, room);
}
