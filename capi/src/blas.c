/* Keeps torch, and any other library that Python loads, on the BLAS that it was built with.
 *
 * The loader binds a name to its first definition in the process, which is the host's. Torch then
 * calls a dgemm_ with 64-bit integers, or a zdotc_ that returns its result in another way, and
 * crashes or is wrong. RTLD_DEEPBIND would cure that, but would also cut torch off from the host's
 * malloc, OpenMP runtime and C++ streams. So only references into BLAS and LAPACK are bound anew.
 */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bridge.h"

typedef struct {
  const char *path;
  uintptr_t base;
  const ElfW(Phdr) * segments;
  int segment_count;
} library;

/* One of each interface, by which a library that implements it is known. */
static const char *const landmarks[] = {"dgemm_",         "dgemm_64_", "cblas_dgemm",
                                        "cblas_dgemm64_", "dgetrf_",   "mkl_blas_dgemm"};
enum { LANDMARKS = sizeof landmarks / sizeof *landmarks };

/* What a library finds among itself and its dependencies. */
typedef struct {
  void *handle;
  library providers[LANDMARKS];
  int provider_count;
} scope;

static bool holds(const library *self, const void *address) {
  for (int index = 0; index < self->segment_count; index++) {
    const ElfW(Phdr) *segment = &self->segments[index];
    uintptr_t offset = (uintptr_t)address - self->base - segment->p_vaddr;
    if (segment->p_type == PT_LOAD && offset < segment->p_memsz) return true;
  }
  return false;
}

/* Looks for the library that holds `address` or, without one, for the one at `position`. */
typedef struct {
  const void *address;
  size_t position, passed;
  library found;
} search;

static int visit(struct dl_phdr_info *info, size_t size, void *pointer) {
  (void)size;
  search *self = pointer;
  self->found = (library){info->dlpi_name, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum};
  if (self->address ? holds(&self->found, self->address) : self->passed == self->position) return 1;
  self->passed++;
  return 0;
}

/* Libraries are listed in the order of loading. So many were there before Python's first import. */
static size_t host_libraries;

/* Among Python's own libraries, such as the layers of MKL, one may be meant to override another. */
static bool is_the_hosts(const void *address) {
  search owner = {.address = address};
  return dl_iterate_phdr(visit, &owner) && owner.passed < host_libraries;
}

static const ElfW(Phdr) * find_segment(const library *self, ElfW(Word) type) {
  for (int index = 0; index < self->segment_count; index++) {
    if (self->segments[index].p_type == type) return &self->segments[index];
  }
  return NULL;
}

static uintptr_t dynamic_value(const library *self, ElfW(Sxword) tag) {
  const ElfW(Dyn) *entry = (const void *)(self->base + find_segment(self, PT_DYNAMIC)->p_vaddr);
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) entry++;
  return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

/* Some loaders have added the base already. */
static const void *dynamic_table(const library *self, ElfW(Sxword) tag) {
  uintptr_t value = dynamic_value(self, tag);
  return (const void *)(value < self->base ? self->base + value : value);
}

/* The loader has made the whole pages of the RELRO segment read-only. */
static void overwrite(const library *self, void **slot, void *value) {
  const ElfW(Phdr) *relro = find_segment(self, PT_GNU_RELRO);
  uintptr_t size = (uintptr_t)sysconf(_SC_PAGESIZE), page = (uintptr_t)slot & -size;
  uintptr_t start = relro ? self->base + relro->p_vaddr : 0;
  bool sealed = relro && page >= (start & -size) && page < ((start + relro->p_memsz) & -size);
  if (sealed && mprotect((void *)page, size, PROT_READ | PROT_WRITE) != 0) return;
  *slot = value;
  if (sealed) mprotect((void *)page, size, PROT_READ);
}

static bool is_provided(const scope *own, const void *address) {
  for (int index = 0; index < own->provider_count; index++) {
    if (holds(&own->providers[index], address)) return true;
  }
  return false;
}

static void rebind_table(const library *self, const scope *own, ElfW(Sxword) table_tag,
                         ElfW(Sxword) size_tag) {
  const ElfW(Rela) *relocations = dynamic_table(self, table_tag);
  const ElfW(Sym) *symbols = dynamic_table(self, DT_SYMTAB);
  const char *names = dynamic_table(self, DT_STRTAB);
  size_t count = dynamic_value(self, size_tag) / sizeof *relocations;
  for (size_t index = 0; index < count; index++) {
    size_t symbol = ELF64_R_SYM(relocations[index].r_info);
    if (symbol == 0 || ELF64_ST_TYPE(symbols[symbol].st_info) == STT_TLS) continue;
    void **slot = (void **)(self->base + relocations[index].r_offset);
    if (!*slot || holds(self, *slot)) continue;
    /* Torch is a provider itself, and C++ needs one definition of each name in the process. */
    const char *name = names + symbols[symbol].st_name;
    if (strncmp(name, "_Z", 2) == 0) continue;
    void *wanted = dlsym(own->handle, name);
    if (wanted == *slot || !is_provided(own, wanted)) continue;
    if (*slot == dlsym(RTLD_DEFAULT, name) && is_the_hosts(*slot)) overwrite(self, slot, wanted);
  }
}

/* Even a constructor can be the host's: of two OpenBLASes, the second is never initialised. */
static void rebind_and_construct(const library *self, const scope *own) {
  typedef void (*constructor)(void);
  const constructor *now = dynamic_table(self, DT_INIT_ARRAY);
  size_t size = dynamic_value(self, DT_INIT_ARRAYSZ);
  constructor *before = malloc(size + 1);
  if (!before) return;
  memcpy(before, now, size);
  rebind_table(self, own, DT_RELA, DT_RELASZ);
  rebind_table(self, own, DT_JMPREL, DT_PLTRELSZ);
  for (size_t index = 0; index < size / sizeof *now; index++) {
    if (now[index] != before[index]) now[index]();
  }
  free(before);
}

static void rebind(const library *self) {
  scope own = {.handle = dlopen(self->path, RTLD_LAZY | RTLD_NOLOAD)};
  if (!own.handle) return;
  for (int index = 0; index < LANDMARKS; index++) {
    search provider = {.address = dlsym(own.handle, landmarks[index])};
    if (provider.address && dl_iterate_phdr(visit, &provider)) {
      own.providers[own.provider_count++] = provider.found;
    }
  }
  /* Every 64-bit platform that torch runs on has relocations of the RELA form. */
  if (own.provider_count > 0 && sizeof(void *) == 8) rebind_and_construct(self, &own);
  dlclose(own.handle);
}

/* The libraries before `settled` are the host's, or done. */
static _Thread_local size_t settled;
static _Thread_local int depth;

void ferrule_internal_blas_begin(void) {
  if (depth++ > 0) return;
  search all = {.position = SIZE_MAX};
  dl_iterate_phdr(visit, &all);
  settled = all.passed;
  if (host_libraries == 0) host_libraries = settled; /* in Python's start, which runs alone */
}

void ferrule_internal_blas_end(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  for (;; settled++) {
    search next = {.position = settled};
    if (!dl_iterate_phdr(visit, &next)) break;
    rebind(&next.found);
  }
  pthread_mutex_unlock(&lock);
  dlerror(); /* the names that were not found are no news for the host */
  depth--;
}
