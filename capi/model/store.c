#include "store.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "native/scratch.h"

struct packer {
  packer *next;
  native_plan *plan;
  ferrule_array *results; /* the kind and shape of each form that it makes, by name */
  ferrule_array *outputs; /* room for as many */
  bool is_stale;          /* one of its weights has been replaced */
};

struct form {
  form *next;
  bytes content; /* has no data until a plan needs it */
  const packer *maker;
  const ferrule_array *result; /* the maker's */
  void *target;                /* where the next `pack` is to write it, or NULL */
  void *trial;                 /* room to compare new facts with its own, or NULL */
  char name[];
};

/* The forms that one plan brought lie together, so that large ones share their huge pages. */
struct slab {
  slab *next;
  unsigned char *memory;
};

static const native_settings packing = {.name = "Packing the weights", .threads = 1};

static ferrule_status unlock(store *self, ferrule_status status) {
  pthread_mutex_unlock(&self->lock);
  return status;
}

void store_forget(store *self) {
  pthread_mutex_lock(&self->lock);
  for (form *next; self->forms; self->forms = next) {
    next = self->forms->next;
    free(self->forms->trial);
    free(self->forms);
  }
  for (packer *next; self->packers; self->packers = next) {
    next = self->packers->next;
    native_close(self->packers->plan);
    free(self->packers->results);
    free(self->packers->outputs);
    free(self->packers);
  }
  for (slab *next; self->slabs; self->slabs = next) {
    next = self->slabs->next;
    free(self->slabs->memory);
    free(self->slabs);
  }
  state_clear(&self->weights);
  state_clear(&self->first_weights);
  scratch_free(&self->scratch);
  self->has_scratch = false;
  unlock(self, FERRULE_OK);
}

/* A new one if there is none, or NULL if there is no memory for that. */
static form *form_named(store *self, const char *name) {
  form *each = self->forms;
  while (each && strcmp(each->name, name) != 0) each = each->next;
  if (each || !(each = calloc(1, sizeof *each + strlen(name) + 1))) return each;
  strcpy(each->name, name);
  each->next = self->forms;
  return self->forms = each;
}

ferrule_status store_add_weight(store *self, const ferrule_array *weight) {
  pthread_mutex_lock(&self->lock);
  const bool is_there = state_find(&self->weights, weight->key);
  return unlock(self, is_there ? FERRULE_OK : state_set(&self->weights, weight));
}

bool store_find_weight(store *self, const char *name, ferrule_array *weight) {
  pthread_mutex_lock(&self->lock);
  const ferrule_array *found = state_find(&self->weights, name);
  if (found) *weight = *found;
  pthread_mutex_unlock(&self->lock);
  return found;
}

bool store_has_weight_like(store *self, const char *name, const ferrule_array *like) {
  ferrule_array own;
  return store_find_weight(self, name, &own) && own.dtype == like->dtype &&
         array_has_shape(like, own.rank, own.shape, false);
}

static ferrule_status corrupt(const char *what) {
  return fail(
      FERRULE_ERROR_FILE,
      "The native plan is corrupt (it lacks %s). Compile the model again with `ferrule compile`.",
      what);
}

static ferrule_status add_packer(store *self, bytes content) {
  packer *fresh = calloc(1, sizeof *fresh);
  if (!fresh) return fail_memory();
  fresh->next = self->packers;
  self->packers = fresh;
  TRY(native_open(content, &(native_links){.state = &self->weights}, &fresh->plan));
  native_description found;
  const ferrule_status status = native_describe(fresh->plan, &packing, NULL, 0, &found);
  if (status != FERRULE_OK) return status == NATIVE_NOT_COVERED ? corrupt("a weight") : status;
  fresh->results = found.results;
  fresh->outputs = malloc(((size_t)found.result_count + 1) * sizeof *fresh->outputs);
  if (!fresh->outputs) return fail_memory();
  for (ferrule_array *result = found.results; result < found.results + found.result_count;
       result++) {
    form *own = form_named(self, result->key);
    if (!own) return fail_memory();
    result->device_type = FERRULE_CPU;
    array_set_contiguous(result);
    if (!own->maker) own->maker = fresh, own->result = result;
  }
  return FERRULE_OK;
}

ferrule_status store_add_packer(store *self, bytes content) {
  pthread_mutex_lock(&self->lock);
  return unlock(self, add_packer(self, content));
}

static size_t size_of(const ferrule_array *array) {
  return (size_t)array_elements(array) * dtype_size(array->dtype);
}

static ferrule_status run_packer(const store *self, const packer *maker) {
  int32_t count = 0;
  for (const form *each = self->forms; each; each = each->next) {
    if (!each->target || each->maker != maker) continue;
    maker->outputs[count] = *each->result;
    maker->outputs[count++].data = each->target;
  }
  return count ? native_forward(maker->plan, &packing, NULL, 0, maker->outputs, count) : FERRULE_OK;
}

/* Writes every form that has a target. Its scratch memory may be several times a large weight, so
 * that is never the thread's own, which would stay. */
static ferrule_status pack(void *context) {
  const store *self = context;
  for (const packer *each = self->packers; each; each = each->next) TRY(run_packer(self, each));
  return FERRULE_OK;
}

/* ---- Giving a plan its forms ---- */

typedef struct {
  store *store;
  bundle *file;
} form_sources;

static size_t padded(size_t size) { return size + -size % BYTES_ALIGNMENT; }

/* Finds what is in memory already, and adds up the room that the others need. */
static ferrule_status find_form(const form_sources *from, const plan_form *wanted, size_t *room) {
  form *own = form_named(from->store, wanted->name);
  if (!own) return fail_memory();
  const bundle_blob *blob =
      own->content.data ? NULL : bundle_blob_named(from->file, BLOB_FORM, wanted->name);
  size_t size = own->content.size;
  if (blob) {
    own->content = bundle_in_place(from->file, blob);
    size = own->content.size;
  } else if (!own->content.data && own->maker) {
    size = size_of(own->result);
  }
  if (size != wanted->size || !(blob || own->content.data || own->maker)) return corrupt("a form");
  *room += own->content.data ? 0 : padded(size + 1);
  return FERRULE_OK;
}

/* Reads those that the file has into the memory from `next` on, and gives the others a target. */
static ferrule_status place_forms(const form_sources *from, const plan_form *wanted, size_t count,
                                  unsigned char *next, bytes *found) {
  for (size_t i = 0; i < count; i++) {
    form *own = form_named(from->store, wanted[i].name);
    const size_t size = wanted[i].size;
    found[i] = own->content.data ? own->content : (bytes){next, size};
    if (own->content.data) continue;
    if (own->target) return corrupt("distinct forms");
    const bundle_blob *blob = bundle_blob_named(from->file, BLOB_FORM, own->name);
    if (blob) {
      TRY(bundle_read(from->file, blob, next));
      own->content = found[i];
    } else {
      own->target = next;
    }
    memset(next + size, 0, padded(size + 1) - size);
    next += padded(size + 1);
  }
  return FERRULE_OK;
}

static ferrule_status find_forms(void *context, const plan_form *wanted, size_t count,
                                 bytes *found) {
  const form_sources *from = context;
  store *self = from->store;
  size_t room = 0;
  for (size_t i = 0; i < count; i++) TRY(find_form(from, &wanted[i], &room));
  unsigned char *next = NULL;
  if (room) {
    slab *fresh = malloc(sizeof *fresh);
    if (!fresh) return fail_memory();
    *fresh = (slab){self->slabs, allocate_with_margin(room)};
    self->slabs = fresh;
    if (!(next = fresh->memory)) return fail_memory();
  }
  ferrule_status status = place_forms(from, wanted, count, next, found);
  workspace scratch = {0};
  if (status == FERRULE_OK && room) status = on_scratch(&scratch, pack, self);
  scratch_free(&scratch);
  self->has_scratch &= !room;
  for (form *each = self->forms; room && each; each = each->next) {
    if (each->target && status == FERRULE_OK)
      each->content = (bytes){each->target, size_of(each->result)};
    each->target = NULL;
  }
  return status;
}

ferrule_status store_open_plan(store *self, bundle *file, native_state *state, bytes content,
                               void *owned, native_plan **plan) {
  const native_links links = {state, find_forms, &(form_sources){self, file}};
  pthread_mutex_lock(&self->lock);
  return unlock(self, native_open_in_place(content, owned, &links, plan));
}

ferrule_status store_open_copy(store *self, native_state *state, bytes content,
                               native_plan **plan) {
  const native_links links = {state, find_forms, &(form_sources){self, NULL}};
  pthread_mutex_lock(&self->lock);
  return unlock(self, native_open(content, &links, plan));
}

static ferrule_status read_form(store *self, const char *name, bytes *content) {
  const form *own = form_named(self, name);
  if (!own) return fail_memory();
  *content = own->content;
  if (content->data) return FERRULE_OK;
  plan_form wanted = {0};
  if (!own->maker || strlen(name) >= sizeof wanted.name) return corrupt("a form");
  strcpy(wanted.name, name);
  wanted.size = size_of(own->result);
  return find_forms(&(form_sources){self, NULL}, &wanted, 1, content);
}

ferrule_status store_read_form(store *self, const char *name, bytes *content) {
  pthread_mutex_lock(&self->lock);
  return unlock(self, read_form(self, name, content));
}

/* ---- Replacing weights ---- */

static ferrule_status check_weight(const store *self, const ferrule_array *given, int32_t index) {
  TRY(array_validate(given, "weight", index));
  const ferrule_array *own = array_has_key(given) ? state_find(&self->weights, given->key) : NULL;
  if (!own) {
    return fail(FERRULE_ERROR_KEY, "The model's plans use no weight \"%s\". Check its name.",
                given->key ? given->key : "");
  }
  if (given->device_type == FERRULE_CPU && given->dtype == own->dtype &&
      array_has_shape(given, own->rank, own->shape, false)) {
    return FERRULE_OK;
  }
  return fail(FERRULE_ERROR_SHAPE, "The weight \"%s\" must be a host array of %s, of shape %s.",
              own->key, dtype_name(own->dtype), format_shape(own->rank, own->shape, false).text);
}

static ferrule_status check_weights(const store *self, const ferrule_array *given, int32_t count) {
  for (int32_t i = 0; i < count; i++) TRY(check_weight(self, &given[i], i));
  return FERRULE_OK;
}

ferrule_status store_check_weights(store *self, const ferrule_array *weights, int32_t count) {
  pthread_mutex_lock(&self->lock);
  return unlock(self, check_weights(self, weights, count));
}

/* False if it had those values already. Those in its own memory are new. */
static bool take_weight(store *self, const ferrule_array *given) {
  const ferrule_array *own = state_find(&self->weights, given->key);
  const size_t size = size_of(own);
  if (given->data == own->data) return true;
  if (!size || (array_is_contiguous(given) && !memcmp(own->data, given->data, size))) return false;
  array_copy(own, given);
  return true;
}

/* Where a form that is in use is packed again, or NULL if there is no memory for that. */
static void *place_for_news(form *of) {
  if (of->name[0] != ASSUMED_MARK) return (void *)of->content.data;
  return of->trial ? of->trial : (of->trial = malloc(of->content.size + 1));
}

/* Makes the forms of the stale packers again, and says whether the plans are still right. */
static bool pack_again(store *self) {
  bool holds = true;
  for (form *each = self->forms; each; each = each->next) {
    if (!each->maker || !each->maker->is_stale || !each->content.data) continue;
    holds &= each->content.size == size_of(each->result) && (each->target = place_for_news(each));
  }
  holds = holds && on_scratch(&self->scratch, pack, self) == FERRULE_OK;
  for (form *each = self->forms; each; each = each->next) {
    if (each->target && each->target == each->trial)
      holds = holds && !memcmp(each->trial, each->content.data, each->content.size);
    each->target = NULL;
  }
  for (packer *each = self->packers; each; each = each->next) each->is_stale = false;
  return holds;
}

/* Packs each form once more into spare memory, which leaves the scratch as large as it must be. */
static ferrule_status rehearse_packing(store *self) {
  size_t most = 1;
  for (form *each = self->forms; each; each = each->next) {
    if (!each->maker || !each->content.data) continue;
    if (!place_for_news(each)) return fail_memory();
    if (size_of(each->result) > most) most = size_of(each->result);
  }
  void *spare = malloc(most);
  if (!spare) return fail_memory();
  for (form *each = self->forms; each; each = each->next)
    each->target = each->maker && each->content.data ? spare : NULL;
  const ferrule_status status = on_scratch(&self->scratch, pack, self);
  for (form *each = self->forms; each; each = each->next) each->target = NULL;
  free(spare);
  self->has_scratch = status == FERRULE_OK;
  return status;
}

ferrule_status store_reserve_packing(store *self) {
  pthread_mutex_lock(&self->lock);
  return unlock(self, self->has_scratch ? FERRULE_OK : rehearse_packing(self));
}

static ferrule_status replace(store *self, const ferrule_array *weights, int32_t count,
                              bool *holds) {
  TRY(check_weights(self, weights, count));
  for (int32_t i = 0; i < count; i++) {
    if (!take_weight(self, &weights[i])) continue;
    for (packer *each = self->packers; each; each = each->next)
      each->is_stale = each->is_stale || native_reads_slot(each->plan, weights[i].key);
  }
  *holds = pack_again(self);
  return FERRULE_OK;
}

ferrule_status store_replace(store *self, const ferrule_array *weights, int32_t count,
                             bool *holds) {
  pthread_mutex_lock(&self->lock);
  return unlock(self, replace(self, weights, count, holds));
}
