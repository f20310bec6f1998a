#include "programs.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

struct named_program {
  named_program *next;
  native_plan *first;
  char name[];
};

const native_plan *programs_find(const programs *self, const char *name) {
  if (!*name) return self->forward;
  const named_program *each = self->others;
  while (each && strcmp(each->name, name) != 0) each = each->next;
  return each ? each->first : NULL;
}

ferrule_status programs_add(programs *self, const char *name, native_plan *plan) {
  native_plan *first = (native_plan *)programs_find(self, name);
  if (first) {
    native_append(first, plan);
  } else if (!*name) {
    self->forward = plan;
  } else {
    named_program *entry = malloc(sizeof *entry + strlen(name) + 1);
    if (!entry) {
      native_close(plan);
      return fail_memory();
    }
    *entry = (named_program){self->others, plan};
    strcpy(entry->name, name);
    self->others = entry;
  }
  return FERRULE_OK;
}

void programs_note_refusal(programs *self, uint64_t call, const char *reason) {
  const unsigned place = self->refusal_count++ % MOST_REFUSALS;
  free(self->refusals[place].reason);
  self->refusals[place].call = call;
  self->refusals[place].reason = strdup(reason);
}

const char *programs_refusal(const programs *self, uint64_t call) {
  for (int place = 0; place < MOST_REFUSALS; place++) {
    if (self->refusals[place].call == call) return self->refusals[place].reason;
  }
  return NULL;
}

void programs_clear(programs *self) {
  native_close(atomic_exchange(&self->forward, NULL));
  for (named_program *each = atomic_exchange(&self->others, NULL), *next; each; each = next) {
    next = each->next;
    native_close(each->first);
    free(each);
  }
  for (shortcut *each = atomic_exchange(&self->shortcuts, NULL), *next; each; each = next) {
    next = each->next;
    free(each);
  }
  for (int place = 0; place < MOST_REFUSALS; place++) free(self->refusals[place].reason);
  memset(self->refusals, 0, sizeof self->refusals);
}
