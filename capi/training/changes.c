#include "changes.h"

#include "base/array.h"
#include "base/error.h"
#include "model/learned.h"
#include "python/runtime.h"

bool changes_are_expected(const progress *of) {
  for (int32_t index = 0; index < of->description.count; index++)
    if (is_change(of->description.entries[index].array.key)) return true;
  return false;
}

ferrule_status changes_set_stream(progress *of, const twister *stream) {
  const ferrule_array entry = twister_entry(stream, STREAM_KEY);
  return state_set(&of->changes, &entry);
}

/* The caller has the turn of the model's state. */
static bool find_present(model *subject, const char *key, ferrule_array *found) {
  const char *slot = name_under(key, SLOT_KIND);
  if (!slot) return store_find_weight(&subject->store, name_under(key, STATISTIC_KIND), found);
  const native_state *state = &subject->store.state;
  const ferrule_array *own = state->is_lent ? NULL : state_find(state, slot);
  if (own) *found = *own;
  return own;
}

ferrule_status changes_write_present(model *subject, const progress *of, native_state *saved) {
  ferrule_status status = FERRULE_OK;
  pthread_mutex_lock(&subject->store.state.turn);
  for (int32_t index = 0; status == FERRULE_OK && index < of->description.count; index++) {
    const char *key = of->description.entries[index].array.key;
    ferrule_array own = {0};
    if (!is_change(key)) continue;
    const bool is_there = find_present(subject, key, &own);
    own.key = key;
    status = is_there ? state_set(saved, &own) : NATIVE_NOT_COVERED;
  }
  pthread_mutex_unlock(&subject->store.state.turn);
  return status;
}

ferrule_status changes_read(model *subject, progress *of, const native_state *saved) {
  state_clear(&of->changes);
  for (int32_t index = 0; index < saved->count; index++) {
    const ferrule_array *entry = &saved->entries[index].array;
    if (!is_change(entry->key)) continue;
    const char *name = name_under(entry->key, STATISTIC_KIND);
    if (!state_find(&of->description, entry->key)) return NATIVE_NOT_COVERED;
    if (name && !store_has_weight_like(&subject->store, name, entry)) return NATIVE_NOT_COVERED;
    TRY(state_set(&of->changes, entry));
  }
  for (int32_t index = 0; index < of->description.count; index++) {
    const char *key = of->description.entries[index].array.key;
    if (is_change(key) && !state_find(saved, key)) return NATIVE_NOT_COVERED;
  }
  return FERRULE_OK;
}

/* The compiler borrows the state, so a step that has had a plan made finds it lent. */
static ferrule_status take_state(model *subject) {
  native_state *state = &subject->store.state;
  pthread_mutex_lock(&state->turn);
  if (!state->is_lent) return FERRULE_OK;
  pthread_mutex_unlock(&state->turn);
  TRY(runtime_call("model_give_back", "M", (ferrule_model){subject->id}));
  pthread_mutex_lock(&state->turn);
  if (!state->is_lent) return FERRULE_OK;
  pthread_mutex_unlock(&state->turn);
  return NATIVE_NOT_COVERED;
}

static ferrule_status for_each_slot(model *subject, const progress *of,
                                    ferrule_status act(native_state *, const ferrule_array *)) {
  bool has_turn = false;
  ferrule_status status = FERRULE_OK;
  for (int32_t index = 0; status == FERRULE_OK && index < of->changes.count; index++) {
    ferrule_array slot = of->changes.entries[index].array;
    if (!(slot.key = name_under(slot.key, SLOT_KIND))) continue;
    if (!has_turn) TRY(take_state(subject));
    has_turn = true;
    status = act(&subject->store.state, &slot);
  }
  if (has_turn) pthread_mutex_unlock(&subject->store.state.turn);
  return status;
}

ferrule_status changes_reserve(model *subject, progress *of) {
  for (int32_t index = 0; index < of->changes.count; index++) {
    ferrule_array statistic = of->changes.entries[index].array;
    if ((statistic.key = name_under(statistic.key, STATISTIC_KIND)))
      of->learned[of->learned_count++] = statistic;
  }
  TRY(for_each_slot(subject, of, state_reserve));
  return of->learned_count ? learned_reserve(subject, of->learned, of->learned_count) : FERRULE_OK;
}

ferrule_status changes_make(model *subject, progress *of, model_work *work, void *context) {
  if (of->learned_count) TRY(model_learn(subject, of->learned, of->learned_count, work, context));
  TRY(for_each_slot(subject, of, state_set));
  const ferrule_array *stream = state_find(&of->changes, STREAM_KEY);
  if (stream) twister_read(&of->stream, stream);
  return FERRULE_OK;
}
