#include "error.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* On the heap, since static thread-local storage comes out of every host thread's stack. */
static pthread_key_t message_key, text_key;

__attribute__((constructor)) static void create_keys(void) {
  pthread_key_create(&message_key, free);
  pthread_key_create(&text_key, free);
}

static void replace(pthread_key_t key, char *value) {
  free(pthread_getspecific(key));
  pthread_setspecific(key, value);
}

ferrule_status fail(ferrule_status status, const char *format, ...) {
  char *message;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&message, format, arguments) < 0) message = NULL;
  va_end(arguments);
  replace(message_key, message);
  return status;
}

ferrule_status fail_null(const char *name) {
  return fail(FERRULE_ERROR_ARGUMENT, "The argument `%s` is NULL. Pass a valid pointer.", name);
}

ferrule_status fail_memory(void) { return fail(FERRULE_ERROR_MEMORY, "Out of memory."); }

ferrule_status return_text(const char *bytes, size_t length, const char **text, int64_t *size) {
  if (!text) return fail_null("text");
  char *copy = malloc(length + 1);
  if (!copy) return fail_memory();
  memcpy(copy, bytes, length);
  copy[length] = '\0';
  replace(text_key, copy);
  *text = copy;
  if (size) *size = (int64_t)length;
  return FERRULE_OK;
}

const char *ferrule_error_message(void) {
  const char *message = pthread_getspecific(message_key);
  return message ? message : "";
}
