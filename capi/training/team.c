#include "team.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"

enum { MOST_REMEMBERED = 8 };

static struct {
  uint64_t handle;
  team *of;
} latest[MOST_REMEMBERED];
static pthread_mutex_t latest_lock = PTHREAD_MUTEX_INITIALIZER;

ferrule_status team_begin(team *self, ranks group) {
  TRY(ranks_duplicate(&group));
  self->group = group;
  self->holders = 1;
  return FERRULE_OK;
}

void team_release(team *self) {
  if (!self || --self->holders > 0) return;
  if (self->group.size) ranks_free(self->group);
  free(self);
}

void team_remember(team *self, ferrule_trainer handle) {
  static unsigned count;
  pthread_mutex_lock(&latest_lock);
  const unsigned place = count++ % MOST_REMEMBERED;
  team *oldest = latest[place].of;
  latest[place].handle = handle.id;
  (latest[place].of = self)->holders++;
  pthread_mutex_unlock(&latest_lock);
  team_release(oldest);
}

ferrule_status team_refuse_stale(ferrule_trainer handle, ferrule_status status) {
  team *found = NULL;
  pthread_mutex_lock(&latest_lock);
  for (int place = 0; handle.id && place < MOST_REMEMBERED; place++)
    if (latest[place].handle == handle.id) (found = latest[place].of)->holders++;
  pthread_mutex_unlock(&latest_lock);
  if (found) status = ranks_settle(found->group, "", status);
  team_release(found);
  return status;
}

ferrule_status team_reserve(team *self, progress *of) {
  size_t size = 1;
  for (parameter *each = of->parameters; each < of->parameters + of->count; each++) {
    if (!each->is_trained) continue;
    TRY(parameter_reserve(each, &each->fresh.data));
    size += parameter_bytes(each);
  }
  if (!self->gradients) self->gradients = allocate_aligned(size);
  if (!self->summary) self->summary = malloc(((size_t)of->count + 1) * sizeof *self->summary);
  return self->gradients && self->summary ? FERRULE_OK : fail_memory();
}

void team_drop_room(team *self) {
  free(self->gradients);
  free(self->summary);
}

ferrule_status team_sum(team *self, progress *of, double *loss) {
  parameter *const all = of->parameters, *const end = all + of->count;
  for (parameter *each = all; each < end; each++) self->summary[each - all] = each->is_fresh;
  self->summary[of->count] = *loss;
  TRY(ranks_sum(self->group, self->summary, of->count + 1, FERRULE_REAL64));
  *loss = self->summary[of->count];
  char *next = self->gradients;
  for (parameter *each = all; each < end; each++) {
    if (self->summary[each - all] == 0) continue;
    if (!each->is_fresh) memset(each->fresh.data, 0, parameter_bytes(each));
    each->is_fresh = true;
    next = mempcpy(next, each->fresh.data, parameter_bytes(each));
  }
  const int32_t dtype = all->fresh.dtype;
  const int64_t count = (next - self->gradients) / (int64_t)dtype_size(dtype);
  TRY(ranks_sum(self->group, self->gradients, count, dtype));
  next = self->gradients;
  for (parameter *each = all; each < end; each++) {
    if (!each->is_fresh) continue;
    memcpy(each->fresh.data, next, parameter_bytes(each));
    next += parameter_bytes(each);
  }
  return FERRULE_OK;
}

ferrule_status team_share(team *self, const char *call, ferrule_status status,
                          native_state *arrays) {
  bytes packed = {0};
  if (status == FERRULE_OK && !self->group.rank) status = state_pack(arrays, &packed);
  status = ranks_share(self->group, call, status, &packed);
  if (status == FERRULE_OK)
    status = ranks_settle(self->group, call, self->group.rank ? state_unpack(arrays, packed) : 0);
  free((void *)packed.data);
  return status;
}
