#include "handle.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"

/* A handle is kind << 56 | generation << 24 | index.
 * A slot's state is generation << 32 | LIVE | users, so that one atomic step checks and enters. */
enum { INDEX_BITS = 24, CHUNK_SLOTS = 1024, CHUNKS = (1 << INDEX_BITS) / CHUNK_SLOTS };
#define LIVE (UINT64_C(1) << 31)
#define USERS (LIVE - 1)

typedef struct {
  _Atomic uint64_t state;
  object *target;
  uint32_t next_free; /* an index plus one, or 0 */
} slot;

/* Chunks are never moved or freed, so lookups need no lock. */
static _Atomic(slot *) chunks[CHUNKS];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t slots_made, first_free;
static _Atomic int64_t live_handles;

static const struct {
  const char *name, *origin;
} kinds[] = {
    [KIND_TENSOR] = {"tensor", "Create the tensor first."},
    [KIND_DICT] = {"dict", "Create the dict first."},
    [KIND_MODEL] = {"model", "Load the model first."},
    [KIND_TRAINER] = {"trainer", "Create the trainer first."},
    [KIND_OPTIMIZER] = {"optimizer", "Create the optimizer first."},
};

void *object_new(object_kind kind, size_t size, object_callback clear) {
  object *self = calloc(1, size);
  if (!self) return NULL;
  atomic_init(&self->references, 1);
  self->kind = kind;
  self->clear = clear;
  return self;
}

void *object_retain(void *self) {
  atomic_fetch_add_explicit(&((object *)self)->references, 1, memory_order_relaxed);
  return self;
}

void object_release(void *pointer) {
  object *self = pointer;
  if (!self || atomic_fetch_sub(&self->references, 1) != 1) return;
  object_callback forget = self->forget;
  if (forget) forget(self);
  if (self->clear) self->clear(self);
  free(self);
}

static uint32_t index_of(uint64_t id) { return id & ((1u << INDEX_BITS) - 1); }
static uint32_t generation_of(uint64_t id) { return (uint32_t)(id >> INDEX_BITS); }
static unsigned kind_of(uint64_t id) { return (unsigned)(id >> 56); }

static slot *slot_at(uint32_t index) {
  slot *chunk = atomic_load_explicit(&chunks[index / CHUNK_SLOTS], memory_order_acquire);
  return chunk ? &chunk[index % CHUNK_SLOTS] : NULL;
}

static bool is_live(uint64_t state, uint64_t id) {
  return state >> 31 == ((uint64_t)generation_of(id) << 1 | 1);
}

__attribute__((cold)) static ferrule_status refuse(uint64_t id, object_kind kind) {
  const char *name = kinds[kind].name;
  unsigned found = kind_of(id);
  if (id == 0) {
    return fail(FERRULE_ERROR_HANDLE, "The %s handle is null. %s", name, kinds[kind].origin);
  }
  if (found < KIND_TENSOR || found > KIND_OPTIMIZER || !slot_at(index_of(id))) {
    return fail(FERRULE_ERROR_HANDLE,
                "The %s handle did not come from Ferrule. Check that it was initialised.", name);
  }
  if (found != kind) {
    return fail(FERRULE_ERROR_HANDLE, "A %s handle was passed where a %s is expected. Pass a %s.",
                kinds[found].name, name, name);
  }
  return fail(FERRULE_ERROR_HANDLE,
              "The %s handle is stale: it, or a copy of it, was released. Release only one copy, "
              "after the last use.",
              name);
}

static bool enter(uint64_t id, object_kind kind, object **result) {
  slot *entry = slot_at(index_of(id));
  if (!entry || kind_of(id) != kind) return false;
  uint64_t state = atomic_load_explicit(&entry->state, memory_order_relaxed);
  do {
    if (!is_live(state, id)) return false;
  } while (!atomic_compare_exchange_weak(&entry->state, &state, state + 1));
  if (entry->target->kind != kind) {
    handle_leave(id);
    return false;
  }
  *result = entry->target;
  return true;
}

ferrule_status handle_enter(uint64_t id, object_kind kind, void *result) {
  object *target;
  if (!enter(id, kind, &target)) return refuse(id, kind);
  memcpy(result, &target, sizeof target);
  return FERRULE_OK;
}

static void recycle(uint32_t index) {
  slot *entry = slot_at(index);
  object *target = entry->target;
  pthread_mutex_lock(&table_lock);
  entry->next_free = first_free;
  first_free = index + 1;
  pthread_mutex_unlock(&table_lock);
  object_release(target);
}

void handle_leave(uint64_t id) {
  uint64_t before = atomic_fetch_sub(&slot_at(index_of(id))->state, 1);
  if ((before & (LIVE | USERS)) == 1) recycle(index_of(id));
}

bool handle_is_idle(uint64_t id) {
  if (id == 0) return true;
  uint64_t state = atomic_load(&slot_at(index_of(id))->state);
  return state >> 32 != generation_of(id) || (state & USERS) == 0;
}

ferrule_status handle_retain(uint64_t id, object_kind kind, void *result) {
  object *target;
  if (!enter(id, kind, &target)) return refuse(id, kind);
  object_retain(target);
  handle_leave(id);
  memcpy(result, &target, sizeof target);
  return FERRULE_OK;
}

/* Of several threads that end one handle, exactly one succeeds. */
static bool end(uint64_t id, object_kind kind) {
  object *target;
  if (!enter(id, kind, &target)) return false;
  bool ended = atomic_fetch_and(&slot_at(index_of(id))->state, ~LIVE) & LIVE;
  if (ended) live_handles--;
  handle_leave(id);
  return ended;
}

ferrule_status handle_release(uint64_t *id, object_kind kind) {
  if (!id) return fail_null(kinds[kind].name);
  if (*id != 0 && !end(*id, kind)) return refuse(*id, kind);
  *id = 0;
  return FERRULE_OK;
}

static slot *take_slot(uint32_t *index) {
  if (first_free) {
    *index = first_free - 1;
    first_free = slot_at(*index)->next_free;
    return slot_at(*index);
  }
  if (slots_made == 1u << INDEX_BITS) return NULL;
  if (!slot_at(slots_made)) chunks[slots_made / CHUNK_SLOTS] = calloc(CHUNK_SLOTS, sizeof(slot));
  if (!slot_at(slots_made)) return NULL;
  *index = slots_made++;
  return slot_at(*index);
}

ferrule_status handle_store(void *self, uint64_t *id) {
  object_kind kind = ((object *)self)->kind;
  if (!id) {
    object_release(self);
    return fail_null(kinds[kind].name);
  }
  uint32_t index;
  pthread_mutex_lock(&table_lock);
  slot *entry = take_slot(&index);
  pthread_mutex_unlock(&table_lock);
  if (!entry) {
    object_release(self);
    return fail(FERRULE_ERROR_MEMORY, "There is no room for another handle. Release unused ones.");
  }
  uint64_t generation = (uint32_t)((atomic_load(&entry->state) >> 32) + 1);
  entry->target = self;
  atomic_store_explicit(&entry->state, generation << 32 | LIVE, memory_order_release);
  live_handles++;
  end(*id, kind);
  *id = (uint64_t)kind << 56 | generation << INDEX_BITS | index;
  return FERRULE_OK;
}

ferrule_status ferrule_handle_count(int64_t *count) {
  if (!count) return fail_null("count");
  *count = live_handles;
  return FERRULE_OK;
}
