/* glibc gives large freed blocks back to the kernel, so every call of a big model would fault all
 * of its scratch memory in again. mallopt would cure that, but for the host's memory too. Instead,
 * the posix_memalign and free that torch's libc10 imports are pointed at a cache of large blocks.
 * They are ordinary malloc blocks throughout, so it is harmless if one is freed by another path. */
#include "torch_memory.h"

#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bridge.h"

enum { SMALLEST_BLOCK = 128 * 1024, MOST_BLOCKS = 256 };

typedef struct {
  void *memory;
  size_t size;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block kept[MOST_BLOCKS]; /* oldest first */
static int kept_count;
static size_t kept_bytes, most_kept_bytes, used_bytes, peak_used_bytes;

static block take(int index) {
  block taken = kept[index];
  memmove(&kept[index], &kept[index + 1], (size_t)(--kept_count - index) * sizeof(block));
  kept_bytes -= taken.size;
  return taken;
}

static int best_fit(size_t alignment, size_t size) {
  int best = -1;
  for (int index = kept_count - 1; index >= 0; index--) { /* The newest may still be in cache. */
    block candidate = kept[index];
    bool fits = candidate.size >= size && candidate.size / 2 <= size &&
                (uintptr_t)candidate.memory % alignment == 0;
    if (fits && (best < 0 || candidate.size < kept[best].size)) best = index;
  }
  return best;
}

static void drop_all(void) {
  while (kept_count > 0) free(take(kept_count - 1).memory);
}

static int allocate_afresh(void **memory, size_t alignment, size_t size) {
  /* With room to spare, so that the block still fits when an edge count grows a little. */
  if (size < SIZE_MAX / 2 && posix_memalign(memory, alignment, size + size / 16) == 0) return 0;
  drop_all();
  return posix_memalign(memory, alignment, size);
}

static int allocate(void **memory, size_t alignment, size_t size) {
  if (size < SMALLEST_BLOCK) return posix_memalign(memory, alignment, size);
  pthread_mutex_lock(&lock);
  int index = best_fit(alignment, size), failure = 0;
  if (index >= 0) {
    *memory = take(index).memory;
  } else {
    failure = allocate_afresh(memory, alignment, size);
  }
  if (!failure) used_bytes += malloc_usable_size(*memory);
  if (used_bytes > peak_used_bytes) peak_used_bytes = used_bytes;
  /* Sizes that are no longer asked for must not pile up. */
  while (kept_count > 0 && used_bytes + kept_bytes > peak_used_bytes + peak_used_bytes / 2) {
    free(take(0).memory);
  }
  pthread_mutex_unlock(&lock);
  return failure;
}

static void release(void *memory) {
  size_t size = malloc_usable_size(memory);
  if (size >= SMALLEST_BLOCK) {
    pthread_mutex_lock(&lock);
    used_bytes -= size < used_bytes ? size : used_bytes; /* It may be older than the cache. */
    if (size <= most_kept_bytes) {
      while (kept_count == MOST_BLOCKS || kept_bytes + size > most_kept_bytes) free(take(0).memory);
      kept[kept_count++] = (block){memory, size};
      kept_bytes += size;
      memory = NULL;
    }
    pthread_mutex_unlock(&lock);
  }
  free(memory);
}

void torch_memory_trim(void) {
  pthread_mutex_lock(&lock);
  drop_all();
  peak_used_bytes = used_bytes;
  pthread_mutex_unlock(&lock);
}

static const ElfW(Phdr) * find_segment(const struct dl_phdr_info *library, ElfW(Word) type) {
  for (int index = 0; index < library->dlpi_phnum; index++) {
    if (library->dlpi_phdr[index].p_type == type) return &library->dlpi_phdr[index];
  }
  return NULL;
}

static uintptr_t dynamic_entry(const struct dl_phdr_info *library, ElfW(Sxword) tag) {
  const ElfW(Phdr) *segment = find_segment(library, PT_DYNAMIC);
  const ElfW(Dyn) *entry = (void *)(library->dlpi_addr + segment->p_vaddr);
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) entry++;
  return entry->d_un.d_val;
}

/* Some loaders relocate the dynamic section's addresses, and some do not. */
static void *dynamic_table(const struct dl_phdr_info *library, ElfW(Sxword) tag) {
  uintptr_t address = dynamic_entry(library, tag);
  return (void *)(address < library->dlpi_addr ? library->dlpi_addr + address : address);
}

static void write_import(const struct dl_phdr_info *library, uintptr_t offset, void *function) {
  uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE), address = library->dlpi_addr + offset;
  void *page = (void *)(address & -page_size);
  /* The loader has made the whole pages of this segment read-only. */
  const ElfW(Phdr) *sealed = find_segment(library, PT_GNU_RELRO);
  bool is_sealed = sealed && offset >= sealed->p_vaddr &&
                   offset < ((sealed->p_vaddr + sealed->p_memsz) & -page_size);
  if (is_sealed && mprotect(page, page_size, PROT_READ | PROT_WRITE) != 0) return;
  *(void **)address = function;
  if (is_sealed) mprotect(page, page_size, PROT_READ);
}

static int redirect_imports(struct dl_phdr_info *library, size_t size, void *unused) {
  (void)size, (void)unused;
  const char *file = strrchr(library->dlpi_name, '/');
  if (!file || strcmp(file, "/libc10.so") != 0) return 0;
  if (dynamic_entry(library, DT_PLTREL) != DT_RELA) return 1;
  const ElfW(Rela) *imports = dynamic_table(library, DT_JMPREL);
  const ElfW(Sym) *symbols = dynamic_table(library, DT_SYMTAB);
  const char *names = dynamic_table(library, DT_STRTAB);
  for (size_t index = 0; index < dynamic_entry(library, DT_PLTRELSZ) / sizeof *imports; index++) {
    const char *name = names + symbols[ELF64_R_SYM(imports[index].r_info)].st_name;
    if (strcmp(name, "posix_memalign") == 0)
      write_import(library, imports[index].r_offset, allocate);
    if (strcmp(name, "free") == 0) write_import(library, imports[index].r_offset, release);
  }
  return 1;
}

void ferrule_internal_keep_torch_memory(size_t most_bytes) {
  most_kept_bytes = most_bytes;
  dl_iterate_phdr(redirect_imports, NULL);
}
