#include "checkpoint.h"

#include "base/error.h"
#include "changes.h"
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
    TRY(state_set_under(saved, "weight", &weight));
  }
  return changes_write_present(subject, of, saved);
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

/* Makes the weights, slots and statistics that were saved the next changes. */
static ferrule_status find_changes(model *subject, progress *of, const native_state *saved) {
  int32_t count = 0;
  for (int32_t index = 0; index < saved->count; index++)
    count += name_under(saved->entries[index].array.key, "weight") != NULL;
  if (count != of->count) return NATIVE_NOT_COVERED;
  for (of->learned_count = 0; of->learned_count < count; of->learned_count++) {
    const char *name = of->parameters[of->learned_count].fresh.key;
    const ferrule_array *found = saved_entry(saved, "weight", name);
    if (!found || !store_has_weight_like(&subject->store, name, found)) return NATIVE_NOT_COVERED;
    of->learned[of->learned_count] = *found;
    of->learned[of->learned_count].key = name;
  }
  TRY(changes_read(subject, of, saved));
  return changes_reserve(subject, of);
}

static ferrule_status restore(model *subject, progress *of, team *ranks,
                              const native_state *saved) {
  ferrule_status status = progress_try(of, saved);
  if (status == FERRULE_OK) status = find_changes(subject, of, saved);
  TRY(settle(ranks, "restore", status));
  status = progress_read(of, saved);
  return settle(ranks, "restore",
                status == FERRULE_OK ? changes_make(subject, of, NULL, NULL) : status);
}

ferrule_status checkpoint_restore(model *subject, progress *of, team *ranks, const char *path) {
  native_state saved = {0};
  ferrule_status status = FERRULE_OK;
  if (is_first(ranks)) status = packed_file_read(file_of(subject), path, &saved);
  if (ranks) status = team_share(ranks, "restore", status, 0, &saved);
  if (status == FERRULE_OK) status = restore(subject, of, ranks, &saved);
  state_clear(&saved);
  return status;
}

static ferrule_status take_weights(model *subject, progress *of, const native_state *saved) {
  TRY(find_changes(subject, of, saved));
  return changes_make(subject, of, NULL, NULL);
}

ferrule_status checkpoint_share_weights(model *subject, progress *of, team *ranks) {
  const char *call = "the first weights";
  native_state saved = {0};
  ferrule_status status = is_first(ranks) ? copy_weights(subject, of, &saved) : FERRULE_OK;
  status = team_share(ranks, call, status, 0, &saved);
  if (status == FERRULE_OK)
    status = settle(ranks, call, is_first(ranks) ? FERRULE_OK : take_weights(subject, of, &saved));
  state_clear(&saved);
  return status;
}
