/* SHA-256, as FIPS 180-4 defines it. A model's file is known by it before Python starts. */
#pragma once

#include <stddef.h>

typedef struct {
  char text[65];
} sha256_text;

sha256_text sha256_of(const unsigned char *data, size_t size);
