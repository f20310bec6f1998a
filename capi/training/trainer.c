#include "trainer.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "batch.h"
#include "changes.h"
#include "checkpoint.h"
#include "export.h"
#include "joining.h"
#include "native/fpguard.h"
#include "python/runtime.h"
#include "settings.h"
#include "updates.h"

#define START "the start of a trainer"

static pthread_mutex_t adoption = PTHREAD_MUTEX_INITIALIZER;

static void clear(object *base) {
  trainer *self = (trainer *)base;
  progress_clear(&self->own);
  free(self->reason);
  team_release(self->ranks);
  ferrule_model_release(&self->adopted);
  object_release(self->subject);
}

/* The peer is to see the weights that the model has learned natively. */
static ferrule_status prepare(object *base, int32_t *threads) {
  model *subject = ((trainer *)base)->subject;
  *threads = subject->settings.threads;
  return model_attach_peer(subject);
}

static void set_reason(trainer *self, const char *lines) {
  free(self->reason);
  self->reason = lines ? strndup(lines, strcspn(lines, "\n")) : NULL;
}

/* What keeps every step from running natively, or NULL. `backward` may still do so. */
static const char *obstacle_to_steps(const trainer *self) {
  return setting_text(&self->own.description, "ferrule.obstacle", NULL);
}

static bool has_loss_file(const trainer *self) { return !settings_loss(&self->own.settings, 0, 0); }

/* If torch is to run it, or to read its loss, torch says at once what is wrong. */
static bool needs_peer(const trainer *self) {
  return self->is_lent || self->reason || has_loss_file(self);
}

/* Whether there is nothing to save but `own` and the parameters. */
static bool is_alone(const trainer *self) {
  return !object_has_peer(self) && !obstacle_to_steps(self);
}

static ferrule_status describe(trainer *self, ferrule_model handle) {
  bytes description;
  if (model_open_training(self->subject, &description) != FERRULE_OK) {
    int64_t size;
    TRY(runtime_call("model_describe_training", "M>s", handle, &description.data, &size));
    description.size = (size_t)size;
  }
  return progress_begin(&self->own, description);
}

ferrule_status trainer_new(ferrule_model handle, const ferrule_setting *settings, int32_t count,
                           trainer **result) {
  trainer *self = *result = object_new(KIND_TRAINER, sizeof(trainer), clear);
  if (!self) return fail_memory();
  self->base.prepare = prepare;
  TRY(settings_parse(settings, count, &self->own.settings));
  TRY(handle_retain(handle.id, KIND_MODEL, &self->subject));
  const ferrule_status status = describe(self, handle);
  if (status > 0) return status;
  self->is_lent = status != FERRULE_OK;
  if (self->is_lent) progress_drop_parameters(&self->own);
  set_reason(self, obstacle_to_steps(self));
  return needs_peer(self) ? model_attach_peer(self->subject) : FERRULE_OK;
}

/* ---- The peer ---- */

/* A rank makes a late one by itself. */
static ferrule_status attach_peer(trainer *self, bool is_late) {
  if (object_has_peer(self)) return FERRULE_OK;
  bytes settings = {0};
  const char *loss_name;
  ferrule_status status = model_attach_peer(self->subject);
  if (status == FERRULE_OK) status = state_pack(&self->own.settings, &settings);
  if (self->ranks && !is_late) status = ranks_settle(self->ranks->group, START, status);
  if (status == FERRULE_OK) {
    status = runtime_call("trainer_create", "ppbpi#>s", self, self->subject, settings.data,
                          (int64_t)settings.size, self->ranks ? &self->ranks->group.comm : NULL,
                          (int64_t)is_late, self->subject->settings.threads, &loss_name, NULL);
  }
  free((void *)settings.data);
  TRY(status);
  runtime_note_peer(self);
  if (has_loss_file(self)) self->own.loss_name = strdup(loss_name); /* Without it, torch runs. */
  return FERRULE_OK;
}

ferrule_status trainer_lend(trainer *self, ferrule_trainer handle) {
  if (self->is_lent) return FERRULE_OK;
  TRY(attach_peer(self, true));
  native_state saved = {0};
  bytes packed = {0};
  ferrule_status status = progress_write(&self->own, &saved);
  if (status == FERRULE_OK) status = state_pack(&saved, &packed);
  state_clear(&saved);
  if (status == FERRULE_OK)
    status = runtime_call("trainer_take", "Rb", handle, packed.data, (int64_t)packed.size);
  free((void *)packed.data);
  self->is_lent = status == FERRULE_OK;
  return status;
}

static void drop_fresh(progress *of) {
  for (int32_t index = 0; index < of->count; index++) of->parameters[index].is_fresh = false;
  state_clear(&of->changes);
}

static void drop_unshared(progress *of) {
  for (int32_t index = 0; index < of->count; index++) of->parameters[index].is_unshared = false;
}

static ferrule_status lend_unshared(trainer *self, ferrule_trainer handle) {
  native_state gradients = {0};
  bytes packed = {0};
  ferrule_status status = FERRULE_OK;
  for (int32_t index = 0; status == FERRULE_OK && index < self->own.count; index++) {
    const parameter *each = &self->own.parameters[index];
    if (!each->is_unshared) continue;
    const ferrule_array entry = part_of(&self->own, UNSHARED, each);
    status = state_set(&gradients, &entry);
  }
  if (status == FERRULE_OK && gradients.count) status = state_pack(&gradients, &packed);
  state_clear(&gradients);
  if (!packed.data) return status;
  status = runtime_call("trainer_take_unshared", "Rb", handle, packed.data, (int64_t)packed.size);
  free((void *)packed.data);
  TRY(status);
  self->peer_has_unshared = true;
  drop_unshared(&self->own);
  return FERRULE_OK;
}

/* Otherwise it is one rank, or its ranks never leave torch and so have nothing to vote on. */
static bool votes(const trainer *self) { return self->ranks && self->own.count; }

ferrule_status trainer_lend_together(trainer *self, ferrule_trainer handle, const char *call) {
  ferrule_status status = trainer_lend(self, handle);
  if (!votes(self)) return status;
  if (status == FERRULE_OK) status = lend_unshared(self, handle);
  return ranks_settle(self->ranks->group, call, status);
}

ferrule_status trainer_take_back(trainer *self, ferrule_trainer handle) {
  if (!self->is_lent) return FERRULE_OK;
  const char *packed;
  int64_t size;
  TRY(runtime_call("trainer_give", "Ri>s", handle, (int64_t)self->own.count, &packed, &size));
  native_state saved = {0};
  ferrule_status status = state_unpack(&saved, (bytes){(const void *)packed, (size_t)size});
  if (status == FERRULE_OK) status = progress_read(&self->own, &saved);
  state_clear(&saved);
  self->is_lent = status != FERRULE_OK || !self->own.count;
  return status;
}

/* ---- The start ---- */

/* Ranks whose models are not one bundle leave it to the peer to compare and copy them. */
static ferrule_status begin_together(trainer *self, ranks group) {
  enum { NEEDS_TORCH, NEEDS_PEER, FILE_DIGEST, NEGATED_DIGEST };
  const char *batching = setting_text(&self->own.settings, "batching", "");
  const char *hash = self->subject->facts[FACT_HASH];
  const int64_t digest = hash ? checksum(hash, strlen(hash)) : 0;
  if (!strcmp(batching, "local")) self->batches = APART;
  if (!strcmp(batching, "joined")) self->batches = JOINED;
  int64_t found[FERRULE_INTERNAL_VOTES] = {self->is_lent || obstacle_to_steps(self),
                                           object_has_peer(self->subject) || has_loss_file(self),
                                           digest, -digest};
  char call[sizeof(settings_text) + 64];
  sprintf(call, START " with %s", settings_describe(&self->own.settings).text);
  self->ranks = calloc(1, sizeof *self->ranks);
  TRY(ferrule_internal_ranks_agree(group, call, self->ranks ? FERRULE_OK : fail_memory(), found));
  TRY(team_begin(self->ranks, group));
  if (found[NEEDS_TORCH]) {
    self->is_lent = true;
    progress_drop_parameters(&self->own);
    set_reason(self, obstacle_to_steps(self) ? obstacle_to_steps(self) : "a rank needs torch");
  } else if (!found[NEEDS_PEER] && found[FILE_DIGEST] == -found[NEGATED_DIGEST]) {
    const ferrule_status status = checkpoint_share_weights(self->subject, &self->own, self->ranks);
    if (status != NATIVE_NOT_COVERED) return status;
  }
  return attach_peer(self, false);
}

ferrule_status trainer_begin(trainer *self, const int32_t *comm, ferrule_status status) {
  ranks group = {.size = 1};
  if (comm) TRY(ferrule_internal_ranks_open(*comm, &group));
  if (status != FERRULE_OK) return comm ? ranks_settle(group, START, status) : status;
  if (group.size > 1) return begin_together(self, group);
  return needs_peer(self) ? attach_peer(self, false) : FERRULE_OK;
}

/* ---- Native calls ---- */

/* Calls go through the model's one handle. If its owner has released that, this takes its place. */
static ferrule_status adopt_model(trainer *self, model_call *call) {
  model *subject = self->subject;
  if (begin(call, (ferrule_model){subject->id}) == FERRULE_OK) return FERRULE_OK;
  while (!handle_is_idle(subject->id)) sched_yield();
  TRY(handle_store(object_retain(subject), &self->adopted.id));
  subject->id = self->adopted.id;
  return begin(call, self->adopted);
}

static ferrule_status begin_natively(trainer *self, model_call *call) {
  if (!self->own.count) return NATIVE_NOT_COVERED;
  if (self->subject->tracks_weights) {
    set_reason(self, "its model's caller trains it in a loop of its own too");
    return NATIVE_NOT_COVERED;
  }
  pthread_mutex_lock(&adoption);
  const ferrule_status status = adopt_model(self, call);
  pthread_mutex_unlock(&adoption);
  return status;
}

/* Where Python runs anyway, torch says more exactly what is wrong with a batch. */
static ferrule_status unless_for_torch(ferrule_status status) {
  const bool is_final = status == FERRULE_OK || status == FERRULE_ERROR_MEMORY ||
                        (status > 0 && status != FERRULE_ERROR_ENGINE && !runtime_is_running());
  return is_final ? status : NATIVE_NOT_COVERED;
}

static ferrule_status end_natively(trainer *self, model_call *call, const char *action,
                                   ferrule_status status) {
  const char *otherwise = self->ranks ? "a rank's call needs torch" : "no plan takes the call";
  if (status == FERRULE_OK && action) set_reason(self, NULL);
  if (status == NATIVE_NOT_COVERED) set_reason(self, call->refusal ? call->refusal : otherwise);
  drop_fresh(&self->own);
  return end(call, status == FERRULE_OK ? action : NULL, status);
}

/* An export needs to know what they are like. */
static ferrule_status note_inputs(trainer *self, array_list inputs) {
  native_state *known = &self->own.inputs;
  for (int32_t index = 0; index < inputs.count; index++) {
    ferrule_array ordered, *input = &ordered;
    array_reorder(input, &inputs.at[index], self->subject->settings.reversed);
    char key[256];
    snprintf(key, sizeof key, "%d/%s", index, input->key ? input->key : "");
    if (!index && known->count != inputs.count) state_clear(known);
    if (index < known->count && strcmp(known->entries[index].array.key, key) != 0) {
      state_clear(known);
      return note_inputs(self, inputs);
    }
    /* Its dtype and its extents, and a scalar's bytes. */
    int64_t facts[2 + FERRULE_MAX_RANK] = {input->dtype};
    if (!input->rank) memcpy(&facts[1], input->data, dtype_size(input->dtype));
    memcpy(&facts[2], input->shape, (size_t)input->rank * sizeof *facts);
    TRY(state_set(known, &(ferrule_array){facts, key, .dtype = FERRULE_INT64, .rank = 1,
                                          .shape = {2 + input->rank}, .strides = {sizeof *facts}}));
  }
  return FERRULE_OK;
}

/* The peer's entries must not run while this thread is inside the model's handle. */
static ferrule_status take_back_inside(trainer *self, ferrule_trainer handle, model_call *call) {
  if (self->is_lent) step_out(call);
  TRY(trainer_take_back(self, handle));
  return step_in(call);
}

static bool is_last_step(const progress *own) {
  const int64_t accumulate = (int64_t)setting_number(&own->settings, "accumulate", 1);
  return (own->steps + 1) % (accumulate ? accumulate : 1) == 0;
}

static ferrule_status differentiate(trainer *self, model_call *call, batch given, double *loss) {
  TRY(gradients_of_loss(call, &self->own, given, loss));
  if (isfinite(*loss)) return FERRULE_OK;
  return fail(FERRULE_ERROR_MODEL,
              "%s: the loss is not finite. " UNCHANGED
              " Check the batch for NaN and infinity, or lower the learning rate.",
              self->subject->settings.name);
}

static ferrule_status require_gradient(const trainer *self) {
  for (int32_t index = 0; index < self->own.count; index++) {
    const parameter *each = &self->own.parameters[index];
    if (each->is_pending || each->is_fresh) return FERRULE_OK;
  }
  return fail(FERRULE_ERROR_ARGUMENT, "%s: there is no gradient to apply. Call backward first.",
              self->subject->settings.name);
}

/* ---- Native calls on several ranks ---- */

/* It leaves the progress with the peer if the step of `given`, which may be NULL, will be there. */
static ferrule_status catch_up(trainer *self, ferrule_trainer handle, model_call *call,
                               const batch *given) {
  if (self->is_lent && given && !batch_is_empty(*given)) {
    const ferrule_status status = gradients_of_loss(call, &self->own, *given, &(double){0});
    drop_fresh(&self->own);
    TRY(unless_for_torch(status));
  }
  return take_back_inside(self, handle, call);
}

/* The first ballot of a call. Unless it succeeds, the call has ended. */
static ferrule_status begin_on_ranks(trainer *self, ferrule_trainer handle, model_call *call,
                                     const char *action, const batch *given,
                                     ferrule_status status) {
  char text[sizeof(settings_text) + 128];
  sprintf(text, "%s (%s)", action, settings_describe(&self->own.settings).text);
  if (status == FERRULE_OK && self->peer_has_unshared) status = NATIVE_NOT_COVERED;
  if (status == FERRULE_OK) status = begin_natively(self, call);
  const bool has_begun = status == FERRULE_OK;
  if (has_begun) status = catch_up(self, handle, call, given);
  status = ranks_settle(self->ranks->group, text, status);
  return has_begun && status != FERRULE_OK ? end_natively(self, call, NULL, status) : status;
}

/* Adds up each rank's fresh and unshared gradients, and takes them with the other changes of the
 * first rank that has any. Nothing changes until every rank has all that it needs for that.
 * `status` is how this rank has fared since the last ballot. */
static ferrule_status take_sum(trainer *self, model_call *call, ferrule_status status, bool is_due,
                               double *loss) {
  progress *own = &self->own;
  const ranks group = self->ranks->group;
  if (status == FERRULE_OK) status = team_reserve(self->ranks, own);
  if (status == FERRULE_OK) status = updates_add_unshared(call->self->settings.name, own, false);
  int64_t lead = own->changes.count ? group.size - group.rank : 0;
  TRY(ranks_vote(group, "a sum of gradients", unless_for_torch(status), &lead));
  const int32_t first = group.size - (int32_t)lead;
  if (lead) TRY(team_share(self->ranks, "a step's changes", FERRULE_OK, first, &own->changes));
  TRY(team_sum(self->ranks, own, loss));
  if (is_due) TRY(require_gradient(self));
  optimizer next = {call->self, own, .moment_count = 0};
  TRY(ranks_settle(group, "an update", unless_for_torch(updates_prepare(&next, call, is_due))));
  status = updates_make(&next, is_due);
  if (status == FERRULE_OK) drop_unshared(own);
  return ranks_settle(group, "an update", status);
}

/* Each rank draws from a stream of its own. That follows from the one that they share, which is
 * then all that a checkpoint needs. */
static ferrule_status differentiate_apart(trainer *self, model_call *call, batch given,
                                          double *loss) {
  twister shared = self->own.stream, own;
  twister_seed(&own, (twister_word(&shared) & INT32_MAX) + (uint64_t)self->ranks->group.rank);
  given.stream = &own;
  TRY(differentiate(self, call, given, loss));
  const bool has_drawn = state_find(&self->own.changes, STREAM_KEY);
  return has_drawn ? changes_set_stream(&self->own, &shared) : FERRULE_OK;
}

/* A failure may be rank 0's alone. */
static ferrule_status differentiate_joined(trainer *self, model_call *call, batch given,
                                           double *loss) {
  joined_batch joined = {0};
  ferrule_status status =
      joining_gather(self->ranks, given, self->subject->settings.reversed, &joined);
  if (status == FERRULE_OK && !self->ranks->group.rank)
    status = differentiate(self, call, joined.whole, loss);
  joining_clear(&joined);
  return status;
}

/* Whether this rank's rows show that a step apart would differ from one on the joined batch. */
static ferrule_status find_coupling(trainer *self, model_call *call, batch given,
                                    bool *is_coupled) {
  progress *own = &self->own;
  *is_coupled = changes_are_expected(own) ||
                (own->loss_name && !setting_number(&own->settings, "has_reduction", 0));
  if (*is_coupled) return FERRULE_OK;
  TRY(gradients_of_loss(call, own, given, &(double){0}));
  *is_coupled = own->changes.count;
  drop_fresh(own);
  return *is_coupled ? FERRULE_OK : batch_try_apart(call, given, is_coupled);
}

static ferrule_status decide_batching(trainer *self, model_call *call, batch given) {
  bool is_coupled = false;
  const ferrule_status status =
      batch_is_empty(given) ? FERRULE_OK : find_coupling(self, call, given, &is_coupled);
  int64_t vote = is_coupled;
  TRY(ranks_vote(self->ranks->group, "trials of the rows", unless_for_torch(status), &vote));
  self->batches = vote ? JOINED : APART;
  return FERRULE_OK;
}

/* `counts` has one more entry than there are targets, for the ranks that have rows. */
static ferrule_status require_samples(trainer *self, batch given, double *counts, bool is_mean) {
  const int32_t last = given.targets.count;
  counts[last] = !batch_is_empty(given);
  TRY(ranks_sum(self->ranks->group, counts, last + 1, FERRULE_REAL64));
  for (int32_t index = is_mean ? 0 : last; index <= last; index++) {
    if (counts[index] != 0) continue;
    return fail(FERRULE_ERROR_SHAPE,
                "%s: the batch has no samples, so it has no loss. " UNCHANGED " Skip this step.",
                self->subject->settings.name);
  }
  return FERRULE_OK;
}

static ferrule_status step_begun(trainer *self, model_call *call, batch given, double *counts,
                                 double *loss) {
  const bool is_empty = batch_is_empty(given);
  const bool is_mean = !strcmp(setting_text(&self->own.settings, "reduction", ""), "mean");
  TRY(require_samples(self, given, counts, is_mean));
  if (self->batches == UNDECIDED) TRY(decide_batching(self, call, given));
  if (is_mean) given.counts = counts;
  ferrule_status status = FERRULE_OK;
  if (self->batches == JOINED) {
    status = differentiate_joined(self, call, given, loss);
  } else if (!is_empty) {
    status = differentiate_apart(self, call, given, loss);
  }
  TRY(take_sum(self, call, status, is_last_step(&self->own), loss));
  self->own.steps++;
  /* Only an export would miss them. */
  if (!is_empty || !self->own.inputs.count) note_inputs(self, given.inputs);
  return FERRULE_OK;
}

static ferrule_status step_on_ranks(trainer *self, ferrule_trainer handle, batch given,
                                    double *loss) {
  char action[64];
  sprintf(action, "step with %d targets%s", given.targets.count, given.masks ? " and masks" : "");
  double *counts = malloc(((size_t)given.targets.count + 1) * sizeof *counts), found = 0;
  ferrule_status status = counts ? FERRULE_OK : fail_memory();
  const fp_state host = fp_enter();
  if (status == FERRULE_OK)
    status = batch_count(given, &self->own, self->subject->settings.reversed, counts);
  fp_leave(host);
  model_call call;
  status = begin_on_ranks(self, handle, &call, action, &given, status);
  if (status == FERRULE_OK) {
    status = step_begun(self, &call, given, counts, &found);
    end_natively(self, &call, "step", status);
  }
  if (status == FERRULE_OK) *loss = found;
  free(counts);
  return status;
}

/* Sums what `backward` has found on each rank. */
static ferrule_status gather(trainer *self, ferrule_trainer handle, const char *action,
                             ferrule_status status, bool is_due) {
  model_call call;
  TRY(begin_on_ranks(self, handle, &call, action, NULL, status));
  status = take_sum(self, &call, FERRULE_OK, is_due, &(double){0});
  return end_natively(self, &call, is_due ? action : NULL, status);
}

/* ---- The calls ---- */

static ferrule_status take_gradients(model_call *call, progress *of, bool is_due) {
  optimizer next = {call->self, of, .moment_count = 0};
  TRY(updates_prepare(&next, call, is_due));
  return updates_make(&next, is_due);
}

ferrule_status trainer_step(trainer *self, ferrule_trainer handle, batch given, double *loss) {
  if (votes(self)) return step_on_ranks(self, handle, given, loss);
  if (obstacle_to_steps(self)) {
    set_reason(self, obstacle_to_steps(self));
    return NATIVE_NOT_COVERED;
  }
  model_call call;
  TRY(begin_natively(self, &call));
  double found;
  ferrule_status status = differentiate(self, &call, given, &found);
  if (status == FERRULE_OK && self->is_lent) { /* The peer has had the stream. */
    status = take_back_inside(self, handle, &call);
    if (status == FERRULE_OK) status = differentiate(self, &call, given, &found);
  }
  if (status == FERRULE_OK) status = take_gradients(&call, &self->own, is_last_step(&self->own));
  self->own.steps += status == FERRULE_OK;
  if (status == FERRULE_OK) status = note_inputs(self, given.inputs);
  if (status == FERRULE_OK) *loss = found;
  return end_natively(self, &call, "step", unless_for_torch(status));
}

ferrule_status trainer_backward(trainer *self, ferrule_trainer handle, array_list inputs,
                                array_list weights, array_list gradients) {
  model_call call;
  TRY(begin_natively(self, &call));
  progress *own = &self->own;
  ferrule_status status = gradients_of_sum(&call, own, inputs, weights, gradients);
  if (status == FERRULE_OK) status = take_back_inside(self, handle, &call);
  if (status == FERRULE_OK)
    status = self->ranks ? updates_add_unshared(call.self->settings.name, own, true)
                         : take_gradients(&call, own, false);
  if (status == FERRULE_OK) status = note_inputs(self, inputs);
  return end_natively(self, &call, "backward", unless_for_torch(status));
}

ferrule_status trainer_update(trainer *self, ferrule_trainer handle) {
  if (votes(self)) return gather(self, handle, "update", FERRULE_OK, true);
  if (self->is_lent) return NATIVE_NOT_COVERED;
  TRY(require_gradient(self));
  model_call call;
  TRY(begin_natively(self, &call));
  const ferrule_status status = take_gradients(&call, &self->own, true);
  return end_natively(self, &call, "update", unless_for_torch(status));
}

ferrule_status trainer_save(trainer *self, ferrule_trainer handle, const char *path) {
  const ferrule_status status = is_alone(self) ? FERRULE_OK : NATIVE_NOT_COVERED;
  TRY(votes(self) ? gather(self, handle, "save", status, false) : status);
  return checkpoint_save(self->subject, &self->own, self->ranks, path);
}

ferrule_status trainer_export(trainer *self, const char *path) {
  const ferrule_status status = is_alone(self) && !self->is_lent ? FERRULE_OK : NATIVE_NOT_COVERED;
  if (!votes(self)) return status == FERRULE_OK ? export_bundle(self->subject, path) : status;
  const ranks group = self->ranks->group;
  TRY(ranks_settle(group, "export", status));
  return ranks_settle(group, "export",
                      group.rank ? FERRULE_OK : export_bundle(self->subject, path));
}

ferrule_status trainer_restore(trainer *self, const char *path) {
  const ferrule_status status = is_alone(self) ? FERRULE_OK : NATIVE_NOT_COVERED;
  TRY(votes(self) ? ranks_settle(self->ranks->group, "restore", status) : status);
  TRY(checkpoint_restore(self->subject, &self->own, self->ranks, path));
  drop_unshared(&self->own);
  return FERRULE_OK;
}
