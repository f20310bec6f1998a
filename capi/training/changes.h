/* What a step or a restore changes in a model, and the trainer's stream. All of it is first worked
 * out and given room, and only then made, so that ranks can vote in between.
 *
 * `learned` of the progress lists the new parameters. Its `changes` has the rest, under these
 * kinds. The description has an entry for each slot and statistic that a step may change. */
#pragma once

#include "model/model.h"
#include "progress.h"

#define SLOT_KIND "ferrule.slot"           /* of the model's state */
#define STATISTIC_KIND "ferrule.statistic" /* a weight that is no parameter */

static inline bool is_change(const char *key) {
  return name_under(key, SLOT_KIND) || name_under(key, STATISTIC_KIND);
}

/* Whether the description has any such entry. */
bool changes_are_expected(const progress *of);

ferrule_status changes_set_stream(progress *of, const twister *stream);

/* Adds the present value of each such entry to `saved`. It needs the model's `change_lock`. */
ferrule_status changes_write_present(model *subject, const progress *of, native_state *saved);

/* Makes `changes` those that bring back what that has saved. */
ferrule_status changes_read(model *subject, progress *of, const native_state *saved);

/* For these two, the caller is not inside the model's handle. The second does `work` as
 * `model_learn` does, and fails only if another thread has had the peer change the model. */
ferrule_status changes_reserve(model *subject, progress *of);
ferrule_status changes_make(model *subject, progress *of, model_work *work, void *context);
