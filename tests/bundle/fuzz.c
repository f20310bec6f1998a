/* Feeds damaged copies of a bundle to the reader, mostly with their checksums made right again. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/bundle.h"

static uint64_t next(void) {
  static uint64_t state = 88172645463325252;
  state ^= state << 13, state ^= state >> 7, state ^= state << 17;
  return state;
}

static void put_checksum(unsigned char *field, const unsigned char *data, size_t size) {
  uint32_t value = checksum(data, size);
  memcpy(field, &value, sizeof value);
}

static void damage(unsigned char *header, size_t room) {
  const uint64_t edges[] = {0, 1, 63, 64, 65, room - 1, room, room + 1, UINT32_MAX, -64ull, -1ull};
  uint64_t value = next() % 4 ? edges[next() % (sizeof edges / sizeof *edges)] : next() % 512;
  memcpy(header + 4 * (next() % 14), &value, next() % 2 ? 4 : 8);
  uint64_t offset, size;
  memcpy(&offset, header + 32, 8), memcpy(&size, header + 40, 8);
  if (!memcmp(header, "BLOB", 4) && offset >= 64 && offset <= room && size <= room - offset) {
    put_checksum(header + 20, header + 64, offset - 64);
    put_checksum(header + 56, header + offset, size);
  }
  if (next() % 8) put_checksum(header + 60, header, 60);
}

/* Reads all that the engine may. */
static void read_blobs(bundle *opened) {
  for (bundle_blob *blob = NULL; (blob = bundle_next(opened, "", blob));) {
    const bytes payload = bundle_in_place(opened, blob);
    if (payload.data) checksum(payload.data, payload.size + BYTES_ALIGNMENT);
  }
}

int main(int count, char **arguments) {
  bytes good = count == 2 ? read_whole(open(arguments[1], O_RDONLY)) : (bytes){0};
  if (!good.data) return 2;
  size_t headers[256] = {0}, header_count = 1;
  for (size_t offset = 64; offset < good.size; offset += 64) {
    if (!memcmp(good.data + offset, "BLOB", 4)) headers[header_count++] = offset;
  }
  int accepted = 0, rounds = 4000;
  for (int round = 0; round < rounds; round++) {
    size_t size = next() % 8 ? good.size : next() % good.size;
    unsigned char *copy = memcpy(allocate_with_margin(size), good.data, size);
    for (int change = (int)(next() % 3); change >= 0; change--) {
      size_t offset = headers[next() % header_count];
      if (offset + 64 <= size) damage(copy + offset, size - offset);
    }
    bundle *opened;
    if (bundle_adopt("fuzz", (bytes){copy, size}, &opened) == FERRULE_OK) {
      const char *text;
      accepted++;
      read_blobs(opened);
      bundle_metadata(opened, "units", &text, NULL);
      bundle_metadata(opened, "absent", &text, NULL);
      bundle_close(opened);
    }
  }
  free((void *)good.data);
  printf("%d %d\n", accepted, rounds - accepted);
  return 0;
}
