#include "bytes.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Huge pages let the prefetchers run through large arrays without stopping every 4 KB. */
void *allocate_aligned(size_t size) {
  enum { HUGE_PAGE = 2 << 20 };
  void *memory;
  bool huge = size >= HUGE_PAGE;
  if (huge) size = (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
  if (posix_memalign(&memory, huge ? HUGE_PAGE : BYTES_ALIGNMENT, size) != 0) return NULL;
#ifdef MADV_HUGEPAGE
  if (huge) madvise(memory, size, MADV_HUGEPAGE);
#endif
  return memory;
}

void *allocate_with_margin(size_t size) {
  char *memory = size < SIZE_MAX / 2 ? allocate_aligned(size + BYTES_ALIGNMENT) : NULL;
  if (memory) memset(memory + size, 0, BYTES_ALIGNMENT);
  return memory;
}

bool read_at(int file, uint64_t offset, void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = pread(file, (char *)data + done, size - done, (off_t)(offset + done));
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) done += (size_t)count;
  }
  return true;
}

bytes read_whole(int file) {
  struct stat facts;
  if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode)) return (bytes){0};
  unsigned char *data = allocate_with_margin((size_t)facts.st_size);
  if (data && read_at(file, 0, data, (size_t)facts.st_size))
    return (bytes){data, (size_t)facts.st_size};
  free(data);
  return (bytes){0};
}

static uint32_t checksum_tables[8][256];

static void fill_checksum_tables(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t value = byte;
    for (int table = 0; table < 8; table++) {
      for (int bit = 0; bit < 8; bit++) value = value >> 1 ^ (value & 1 ? 0xEDB88320 : 0);
      checksum_tables[table][byte] = value;
    }
  }
}

uint32_t checksum_after(uint32_t before, const void *start, size_t size) {
  const unsigned char *data = start;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_checksum_tables);
  uint32_t value = ~before;
  for (; size >= 8; size -= 8, data += 8) {
    uint64_t word;
    memcpy(&word, data, 8);
    word ^= value;
    value = 0;
    for (int byte = 0; byte < 8; byte++) value ^= checksum_tables[7 - byte][word >> 8 * byte & 255];
  }
  for (; size > 0; size--) value = value >> 8 ^ checksum_tables[0][(value ^ *data++) & 255];
  return ~value;
}
