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

ferrule_status checkpoint_save(model *subject, const progress *of, const char *path) {
  native_state saved = {0};
  pthread_mutex_lock(&subject->change_lock);
  ferrule_status status = add_weights(subject, of, &saved);
  pthread_mutex_unlock(&subject->change_lock);
  if (status == FERRULE_OK) status = progress_write(of, &saved);
  if (status == FERRULE_OK) status = packed_file_write(file_of(subject), path, &saved);
  state_clear(&saved);
  return status;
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

ferrule_status checkpoint_restore(model *subject, progress *of, const char *path) {
  ferrule_array *weights = malloc((size_t)of->count * sizeof *weights);
  if (!weights) return fail_memory();
  native_state saved = {0};
  ferrule_status status = packed_file_read(file_of(subject), path, &saved);
  if (status == FERRULE_OK) status = find_weights(subject, of, &saved, weights);
  if (status == FERRULE_OK) status = progress_read(of, &saved);
  if (status == FERRULE_OK) status = model_take_learned(subject, weights, of->count);
  state_clear(&saved);
  free(weights);
  return status;
}
