#include "libraries.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

bool library_holds(const library *self, const void *address) {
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
  library *found;
} search;

static int visit(struct dl_phdr_info *info, size_t size, void *pointer) {
  (void)size;
  search *self = pointer;
  library each = {info->dlpi_name, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum,
                  self->passed++};
  if (self->address ? !library_holds(&each, self->address) : each.position != self->position)
    return 0;
  *self->found = each;
  return 1;
}

size_t library_count(void) {
  search all = {.position = SIZE_MAX};
  dl_iterate_phdr(visit, &all);
  return all.passed;
}

bool library_at(size_t position, library *found) {
  return dl_iterate_phdr(visit, &(search){.position = position, .found = found});
}

bool library_holding(const void *address, library *found) {
  return address && dl_iterate_phdr(visit, &(search){.address = address, .found = found});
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
static bool overwrite(const library *self, void **slot, void *value) {
  const ElfW(Phdr) *relro = find_segment(self, PT_GNU_RELRO);
  uintptr_t size = (uintptr_t)sysconf(_SC_PAGESIZE), page = (uintptr_t)slot & -size;
  uintptr_t start = relro ? self->base + relro->p_vaddr : 0;
  bool sealed = relro && page >= (start & -size) && page < ((start + relro->p_memsz) & -size);
  if (sealed && mprotect((void *)page, size, PROT_READ | PROT_WRITE) != 0) return false;
  *slot = value;
  if (sealed) mprotect((void *)page, size, PROT_READ);
  return true;
}

const library_constructor *library_constructors(const library *self, size_t *count) {
  *count = dynamic_value(self, DT_INIT_ARRAYSZ) / sizeof(library_constructor);
  return dynamic_table(self, DT_INIT_ARRAY);
}

bool library_rebind(const library *self,
                    void *(*choose)(const char *name, void *current, void *data), void *data) {
  /* Every 64-bit platform that torch runs on has relocations of the RELA form. */
  if (sizeof(void *) != 8) {
    errno = ENOTSUP;
    return false;
  }
  static const ElfW(Sxword) tables[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
  const ElfW(Sym) *symbols = dynamic_table(self, DT_SYMTAB);
  const char *names = dynamic_table(self, DT_STRTAB);
  for (int table = 0; table < 2; table++) {
    const ElfW(Rela) *relocations = dynamic_table(self, tables[table][0]);
    size_t count = dynamic_value(self, tables[table][1]) / sizeof *relocations;
    for (size_t index = 0; index < count; index++) {
      size_t symbol = ELF64_R_SYM(relocations[index].r_info);
      if (symbol == 0 || ELF64_ST_TYPE(symbols[symbol].st_info) == STT_TLS) continue;
      void **slot = (void **)(self->base + relocations[index].r_offset);
      void *chosen = choose(names + symbols[symbol].st_name, *slot, data);
      if (chosen != *slot && !overwrite(self, slot, chosen)) return false;
    }
  }
  return true;
}
