#include "stored.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/seed.h"
#include "cache.h"
#include "python/bridge.h"
#include "python/runtime.h"

/* A blob's payload, with the margin of `allocate_with_margin`. The caller frees `*owned`. */
static ferrule_status payload_of(bundle *file, const bundle_blob *blob, bytes *payload,
                                 void **owned) {
  *payload = bundle_in_place(file, blob);
  *owned = NULL;
  if (payload->data) return FERRULE_OK;
  if (!(payload->data = *owned = allocate_with_margin(payload->size))) return fail_memory();
  return bundle_read(file, blob, *owned);
}

/* ---- Weights ---- */

/* It is followed by the weight's extents, and then by its values unless the model's file has them.
 */
typedef struct {
  int64_t dtype, rank, offset; /* in the model's file, or -1 */
} weight_head;

static ferrule_status add_weight(model *self, const char *name, bytes payload, bytes model_file) {
  weight_head head = {.rank = -1};
  if (payload.size >= sizeof head) memcpy(&head, payload.data, sizeof head);
  const size_t start = sizeof head + (size_t)head.rank * sizeof(int64_t);
  if ((uint64_t)head.rank <= FERRULE_MAX_RANK && start <= payload.size) {
    const bytes home = head.offset < 0 ? payload : model_file;
    const size_t offset = head.offset < 0 ? start : (size_t)head.offset;
    ferrule_array weight = {(void *)home.data, name, .dtype = (int32_t)head.dtype,
                            .rank = (int32_t)head.rank};
    memcpy(weight.shape, payload.data + sizeof head, start - sizeof head);
    if (offset <= home.size && array_validate(&weight, "weight", 0) == FERRULE_OK &&
        (size_t)array_elements(&weight) <= (home.size - offset) / dtype_size(weight.dtype)) {
      weight.data = (void *)(home.data + offset);
      array_set_contiguous(&weight);
      return store_add_weight(&self->store, &weight);
    }
  }
  return fail(FERRULE_ERROR_FILE, "%s: its weight \"%s\" is corrupt. Compile it again.",
              self->settings.name, name);
}

static ferrule_status add_each(model *self, const char *prefix, bytes model_file) {
  bundle *file = self->files.own;
  ferrule_status status = FERRULE_OK;
  for (bundle_blob *blob = NULL;
       status == FERRULE_OK && (blob = bundle_next(file, prefix, blob));) {
    bytes payload;
    void *owned;
    status = payload_of(file, blob, &payload, &owned);
    if (status == FERRULE_OK) {
      status = !strcmp(prefix, BLOB_PACKER)
                   ? store_add_packer(&self->store, payload)
                   : add_weight(self, blob->name + strlen(prefix), payload, model_file);
    }
    free(owned);
  }
  return status;
}

/* With the weights that they read. */
static ferrule_status add_packers(model *self) {
  bundle_blob *blob = bundle_next(self->files.own, BLOB_MODEL, NULL);
  if (!blob || blob->is_used) return FERRULE_OK;
  bytes model_file;
  void *owned;
  ferrule_status status = payload_of(self->files.own, blob, &model_file, &owned);
  if (status == FERRULE_OK) status = add_each(self, BLOB_WEIGHT, model_file);
  if (status == FERRULE_OK) status = add_each(self, BLOB_PACKER, model_file);
  free(owned);
  blob->is_used = status == FERRULE_OK;
  return status;
}

/* ---- Plans ---- */

static ferrule_status add_plan(model *self, bundle *file, const bundle_blob *blob,
                               const char *name) {
  bytes content;
  void *owned;
  native_plan *plan;
  ferrule_status status = payload_of(file, blob, &content, &owned);
  if (status != FERRULE_OK) {
    free(owned);
    return status;
  }
  status = store_open_plan(&self->store, file, &self->store.state, content, owned, &plan);
  if (status != FERRULE_OK)
    return fail(status, "%s: %s", self->settings.name, ferrule_error_message());
  return programs_add(&self->programs, name, plan);
}

/* Those of one program or, if `name` is NULL, of all. */
static ferrule_status add_plans(model *self, bundle *file, const char *name) {
  ferrule_status status = NATIVE_NOT_COVERED;
  for (bundle_blob *blob = NULL; (blob = bundle_next(file, BLOB_PLAN, blob));) {
    const char *program = strchr(blob->name + strlen(BLOB_PLAN), '/');
    if (blob->is_used || !program || (name && strcmp(program + 1, name) != 0)) continue;
    blob->is_used = true;
    TRY(add_plan(self, file, blob, program + 1));
    status = FERRULE_OK;
  }
  return status;
}

ferrule_status stored_add_plans(model *self, const char *name) {
  if (self->files.are_outdated) return NATIVE_NOT_COVERED;
  if (!strncmp(name, "jacobian", strlen("jacobian")) && files_have_fact(&self->files, "derives")) {
    TRY(add_packers(self));
  }
  const ferrule_status status = add_plans(self, self->files.own, name);
  if (status != NATIVE_NOT_COVERED) return status;
  files_find_additions(&self->files, self->settings.name);
  /* A damaged entry only costs the time to compile. */
  return add_plans(self, self->files.entry, name) == FERRULE_OK ? FERRULE_OK : NATIVE_NOT_COVERED;
}

ferrule_status stored_add_everything(model *self) {
  model_files *files = &self->files;
  if (files->are_outdated) return FERRULE_OK;
  TRY(bundle_allow_writes(files->own));
  TRY(add_packers(self));
  const ferrule_status status = add_plans(self, files->own, NULL);
  files->are_outdated = status == FERRULE_OK || status == NATIVE_NOT_COVERED;
  return files->are_outdated ? FERRULE_OK : status;
}

/* ---- Starting ---- */

static ferrule_status copy_fact(model *self, const char *key) {
  bytes value;
  if (!bundle_find(files_main(&self->files), BLOB_FACT, key, &value)) return FERRULE_OK;
  char *text = strndup((const char *)value.data, value.size);
  if (!text) return fail_memory();
  ferrule_status status = ferrule_internal_model_set_fact(self, key, text);
  free(text);
  return status;
}

/* A program that has seeded torch expects the same noise in every run, so Python chooses for it. */
static ferrule_status choose_seed(model *self) {
  int64_t seed = seed_at_random();
  if (preloads_something(self->preload) || runtime_is_running())
    TRY(runtime_call("model_choose_seed", "s>i", self->preload, &seed));
  return model_keep_seed(self, seed);
}

ferrule_status stored_reset_state(model *self) {
  native_state *state = &self->store.state;
  bytes packed = {0};
  bundle_find(files_main(&self->files), "ferrule.state", "", &packed);
  TRY(state_unpack(state, packed));
  if (!self->has_seed) return FERRULE_OK;
  TRY(state_set(state, &(ferrule_array){&self->seed, SEED_SLOT, .dtype = FERRULE_INT64}));
  TRY(state_set(state, &(ferrule_array){&self->first_draw, DRAWS_SLOT, .dtype = FERRULE_INT64}));
  return model_show_seed(self, self->seed);
}

static ferrule_status open_plans(model *self) {
  bundle *file = files_main(&self->files);
  /* Only the runtime says why a load is refused. */
  if (!file || (self->native_only && files_have_fact(&self->files, "refused")))
    return NATIVE_NOT_COVERED;
  TRY(add_plans(self, file, ""));
  return bundle_settle(file);
}

ferrule_status stored_start(model *self) {
  model_files *files = &self->files;
  const ferrule_status status = open_plans(self);
  if (status != FERRULE_OK && !files->own) {
    programs_clear(&self->programs);
    store_forget(&self->store);
    bundle_close(files->entry);
    files->entry = NULL;
    return NATIVE_NOT_COVERED;
  }
  if (status == NATIVE_NOT_COVERED) {
    return fail(FERRULE_ERROR_FILE, "%s: this bundle has no plan. Compile it again.",
                self->settings.name);
  }
  TRY(status);
  TRY(files->own ? ferrule_internal_model_set_fact(self, "format", "bundle")
                 : copy_fact(self, "format"));
  TRY(ferrule_internal_model_set_fact(self, "device", "cpu"));
  TRY(copy_fact(self, "hash"));
  TRY(copy_fact(self, "returns"));
  TRY(copy_fact(self, "compiler"));
  if (!self->has_seed && files_have_fact(&self->files, "draws")) TRY(choose_seed(self));
  TRY(stored_reset_state(self));
  self->store.state.is_news = false;
  return FERRULE_OK;
}
