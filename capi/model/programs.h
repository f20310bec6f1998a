/* A model's programs by name, and the calls that they are known not to take.
 *
 * The program of `forward` has the name "", and api/routes.h has the names of the others. Calls
 * read the table with no lock, so it only grows while any can be running. */
#pragma once

#include "native/native.h"

enum { MOST_REFUSALS = 32 };

typedef struct named_program named_program;

/* How a call goes to a program whose name takes work to find. It is one block from the heap. */
typedef struct shortcut {
  struct shortcut *next;
} shortcut;

/* All zeros is an empty table. */
typedef struct {
  _Atomic(native_plan *) forward;
  _Atomic(named_program *) others;
  _Atomic(shortcut *) shortcuts;
  /* The latest, which only spare the runtime a question that it has answered before. */
  struct {
    uint64_t call;
    char *reason;
  } refusals[MOST_REFUSALS];
  unsigned refusal_count;
} programs;

/* NULL if it has no plan. */
const native_plan *programs_find(const programs *self, const char *name);

/* Takes over `plan`, also on failure. Only one thread may add at a time. */
ferrule_status programs_add(programs *self, const char *name, native_plan *plan);

/* The same for the next two. `call` is a digest of a program's name and a call's signature. */
void programs_note_refusal(programs *self, uint64_t call, const char *reason);
const char *programs_refusal(const programs *self, uint64_t call);

/* Empties it. No call may be running. */
void programs_clear(programs *self);
