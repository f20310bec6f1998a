#include "host.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char prefix[] = "torch_c_";

void stop(const char *function, const char *message) {
  fprintf(stderr, "Ferrule, in %s: %s\n", function, message);
  exit(EXIT_FAILURE);
}

static int is_ours(const char *symbol) {
  Dl_info own, found;
  void *address = dlsym(RTLD_DEFAULT, symbol);
  return !address ||
         (dladdr(prefix, &own) && dladdr(address, &found) && own.dli_fbase == found.dli_fbase);
}

/* A copy of each name, since the loader's lock is held meanwhile. */
typedef struct {
  char names[256][96];
  int count;
} name_list;

static int list_names(struct dl_phdr_info *library, size_t size, void *result) {
  (void)size;
  name_list *list = result;
  const ElfW(Dyn) *entry = NULL;
  ElfW(Addr) table = 0, table_size = 0;
  for (int i = 0; i < library->dlpi_phnum; i++) {
    if (library->dlpi_phdr[i].p_type == PT_DYNAMIC)
      entry = (void *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
  }
  for (; entry && entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag == DT_STRTAB) table = entry->d_un.d_ptr;
    if (entry->d_tag == DT_STRSZ) table_size = entry->d_un.d_val;
  }
  if (table && table < library->dlpi_addr)
    table += library->dlpi_addr; /* the loader left it as it was */
  for (const char *name = (char *)table; table && name < (char *)table + table_size;
       name += strlen(name) + 1) {
    if (strncmp(name, prefix, sizeof prefix - 1) != 0 || list->count == 256) continue;
    snprintf(list->names[list->count++], sizeof *list->names, "%s", name);
  }
  return 0;
}

static void check_once(void) {
  static name_list list;
  dl_iterate_phdr(list_names, &list);
  for (int i = 0; i < list.count; i++) {
    if (is_ours(list.names[i])) continue;
    stop(list.names[i],
         "this CP2K has that function, and Ferrule cannot stand in for it. Upgrade Ferrule, or run "
         "CP2K without `ferrule cp2k`.");
  }
}

void check_host(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, check_once);
}
