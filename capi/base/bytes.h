/* Stretches of memory, and reading files into them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  const unsigned char *data;
  size_t size;
} bytes;

enum { BYTES_ALIGNMENT = 64 };

/* Aligned for any vector, or NULL. `free` takes it back. */
void *allocate_aligned(size_t size);

/* The same, with zeros after `size` bytes, so that a whole vector may be read from the last one. */
void *allocate_with_margin(size_t size);

/* False unless all of it was there. */
bool read_at(int file, uint64_t offset, void *data, size_t size);

/* Has no data if the file is not a regular one, or cannot be read or held. The caller frees it. */
bytes read_whole(int file);

/* CRC-32 as in zlib, of these bytes after those that gave `before`; or after none, from 0. */
uint32_t checksum_after(uint32_t before, const void *data, size_t size);

static inline uint32_t checksum(const void *data, size_t size) {
  return checksum_after(0, data, size);
}
