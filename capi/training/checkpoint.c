#include "checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "model/packed_file.h"

/* It has no hash, since it also fits an export of its model. */
static packed_file file_of(const model *subject) {
  return (packed_file){subject->settings.name, "training checkpoint", ""};
}

static ferrule_status add_weights(model *subject, const progress *of, native_state *saved) {
  if (subject->holds) return NATIVE_NOT_COVERED;
  for (const parameter *each = of->parameters; each < of->parameters + of->count; each++) {
    ferrule_array weight;
    if (!store_find_weight(&subject->store, each->fresh.key, &weight)) return NATIVE_NOT_COVERED;
    TRY(save_entry(saved, "weight", &weight));
  }
  return FERRULE_OK;
}

static ferrule_status copy_weights(model *subject, const progress *of, native_state *saved) {
  pthread_mutex_lock(&subject->change_lock);
  const ferrule_status status = add_weights(subject, of, saved);
  pthread_mutex_unlock(&subject->change_lock);
  return status;
}

static bool is_first(const team *ranks) { return !ranks || !ranks->group.rank; }

static ferrule_status settle(team *ranks, const char *call, ferrule_status status) {
  return ranks ? ranks_settle(ranks->group, call, status) : status;
}

ferrule_status checkpoint_save(model *subject, const progress *of, team *ranks, const char *path) {
  if (!is_first(ranks)) return settle(ranks, "save", FERRULE_OK);
  native_state saved = {0};
  ferrule_status status = *path ? copy_weights(subject, of, &saved) : NATIVE_NOT_COVERED;
  if (status == FERRULE_OK) status = progress_write(of, &saved);
  if (status == FERRULE_OK) status = packed_file_write(file_of(subject), path, &saved);
  state_clear(&saved);
  return settle(ranks, "save", status);
}

static ferrule_status find_weights(model *subject, const progress *of, const native_state *saved,
                                   ferrule_array *weights) {
  int32_t count = 0;
  for (int32_t index = 0; index < saved->count; index++)
    count += !strncmp(saved->entries[index].array.key, "weight/", strlen("weight/"));
  for (int32_t index = 0; index < of->count; index++) {
    const char *name = of->parameters[index].fresh.key;
    const ferrule_array *found = saved_entry(saved, "weight", name);
    ferrule_array own;
    if (!found || !store_find_weight(&subject->store, name, &own) || own.dtype != found->dtype ||
        !array_has_shape(found, own.rank, own.shape, false)) {
      return NATIVE_NOT_COVERED;
    }
    weights[index] = *found;
    weights[index].key = name;
  }
  return count == of->count ? FERRULE_OK : NATIVE_NOT_COVERED;
}

/* Takes the weights and, unless `next` is NULL, the rest. */
static ferrule_status take(model *subject, const progress *of, const native_state *saved,
                           progress *next) {
  ferrule_array *weights = malloc((size_t)of->count * sizeof *weights);
  ferrule_status status = weights ? find_weights(subject, of, saved, weights) : fail_memory();
  if (status == FERRULE_OK && next) status = progress_read(next, saved);
  if (status == FERRULE_OK) status = model_take_learned(subject, weights, of->count);
  free(weights);
  return status;
}

ferrule_status checkpoint_restore(model *subject, progress *of, team *ranks, const char *path) {
  native_state saved = {0};
  ferrule_status status = FERRULE_OK;
  if (is_first(ranks)) status = packed_file_read(file_of(subject), path, &saved);
  if (ranks) status = team_share(ranks, "restore", status, &saved);
  if (status == FERRULE_OK) status = settle(ranks, "restore", take(subject, of, &saved, of));
  state_clear(&saved);
  return status;
}

ferrule_status checkpoint_share_weights(model *subject, const progress *of, team *ranks) {
  const char *call = "the first weights";
  native_state saved = {0};
  ferrule_status status = is_first(ranks) ? copy_weights(subject, of, &saved) : FERRULE_OK;
  status = team_share(ranks, call, status, &saved);
  if (status == FERRULE_OK)
    status = settle(ranks, call, is_first(ranks) ? FERRULE_OK : take(subject, of, &saved, NULL));
  state_clear(&saved);
  return status;
}
