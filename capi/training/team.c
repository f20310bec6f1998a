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
  free(self->summary);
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
  if (!self->summary) self->summary = malloc(((size_t)of->count + 1) * sizeof *self->summary);
  return self->summary ? progress_reserve(of, FRESH) : fail_memory();
}

ferrule_status team_sum(team *self, progress *of, double *loss) {
  parameter *const all = of->parameters, *const end = all + of->count;
  for (parameter *each = all; each < end; each++) self->summary[each - all] = each->is_fresh;
  self->summary[of->count] = *loss;
  TRY(ranks_sum(self->group, self->summary, of->count + 1, FERRULE_REAL64));
  *loss = self->summary[of->count];
  bool has_any = false;
  for (parameter *each = all; each < end; each++) {
    if (each->is_trained && !each->is_fresh) memset(each->fresh.data, 0, parameter_bytes(each));
    has_any |= each->is_fresh = self->summary[each - all] != 0;
  }
  const int32_t dtype = all->fresh.dtype;
  const int64_t count = has_any ? (int64_t)(of->array_bytes / dtype_size(dtype)) : 0;
  return ranks_sum(self->group, of->arrays[FRESH], count, dtype);
}

ferrule_status team_share(team *self, const char *call, ferrule_status status, int32_t root,
                          native_state *arrays) {
  const bool is_root = self->group.rank == root;
  bytes packed = {0};
  if (status == FERRULE_OK && is_root) status = state_pack(arrays, &packed);
  status = ranks_share(self->group, call, status, root, &packed);
  if (status == FERRULE_OK)
    status = ranks_settle(self->group, call, is_root ? FERRULE_OK : state_unpack(arrays, packed));
  free((void *)packed.data);
  return status;
}
