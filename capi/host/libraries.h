/* The shared libraries in this process, and the slots through which they call others. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
  const char *path;
  uintptr_t base;
  const ElfW(Phdr) * segments;
  int segment_count;
  size_t position; /* in the order of loading */
} library;

size_t library_count(void);
bool library_at(size_t position, library *found);

bool library_holding(const void *address, library *found);
bool library_holds(const library *self, const void *address);

typedef void (*library_constructor)(void);
const library_constructor *library_constructors(const library *self, size_t *count);

/* Offers `choose` each name that the library imports, with what it is bound to now. Where it
 * returns something else, the import is bound to that instead. False, with errno set, if one
 * could not be. */
bool library_rebind(const library *self,
                    void *(*choose)(const char *name, void *current, void *data), void *data);
