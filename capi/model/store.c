#include "store.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "native/workspace.h"

struct form {
  form *next;
  bytes content; /* has no data until a plan needs it */
  native_plan *packer;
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
    native_close(self->forms->packer);
    free(self->forms);
  }
  for (slab *next; self->slabs; self->slabs = next) {
    next = self->slabs->next;
    free(self->slabs->memory);
    free(self->slabs);
  }
  state_clear(&self->weights);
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

ferrule_status store_add_packer(store *self, const char *name, bytes packer) {
  pthread_mutex_lock(&self->lock);
  form *of = form_named(self, name);
  if (!of || of->packer) return unlock(self, of ? FERRULE_OK : fail_memory());
  return unlock(self, native_open(packer, &(native_links){.state = &self->weights}, &of->packer));
}

static ferrule_status lacks_form(const char *name) {
  return fail(FERRULE_ERROR_FILE,
              "The native plan is corrupt (no form %s of its size). Compile the model again with "
              "`ferrule compile`.",
              name);
}

/* Its kind and its shape, from its packer. */
static ferrule_status describe(const form *self, ferrule_array *array, size_t *size) {
  native_description found;
  ferrule_status status = native_describe(self->packer, &packing, NULL, 0, &found);
  if (status != FERRULE_OK) return status == NATIVE_NOT_COVERED ? lacks_form(self->name) : status;
  *array = found.results[0];
  free(found.results);
  array->key = NULL;
  array->device_type = FERRULE_CPU;
  array_set_contiguous(array);
  *size = (size_t)array_elements(array) * dtype_size(array->dtype);
  return FERRULE_OK;
}

static ferrule_status pack(const form *self, void *data, size_t size) {
  ferrule_array target;
  size_t own_size = 0;
  TRY(describe(self, &target, &own_size));
  if (own_size != size) return lacks_form(self->name);
  target.data = data;
  /* A thread keeps its scratch memory, which here may be several times a large weight. */
  const workspace kept = thread_workspace;
  thread_workspace = (workspace){0};
  ferrule_status status = native_forward(self->packer, &packing, NULL, 0, &target, 1);
  workspace_replace(&thread_workspace, &kept);
  return status;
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
  } else if (!own->content.data) {
    if (!own->packer) return lacks_form(own->name);
    TRY(describe(own, &(ferrule_array){0}, &size));
  }
  if (size != wanted->size) return lacks_form(own->name);
  *room += own->content.data ? 0 : padded(size + 1);
  return FERRULE_OK;
}

static ferrule_status make_form(const form_sources *from, form *own, unsigned char *data,
                                size_t size) {
  const bundle_blob *blob = bundle_blob_named(from->file, BLOB_FORM, own->name);
  TRY(blob ? bundle_read(from->file, blob, data) : pack(own, data, size));
  memset(data + size, 0, padded(size + 1) - size);
  own->content = (bytes){data, size};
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
  for (size_t i = 0; i < count; i++) {
    form *own = form_named(self, wanted[i].name);
    if (!own->content.data) {
      TRY(make_form(from, own, next, wanted[i].size));
      next += padded(wanted[i].size + 1);
    }
    found[i] = own->content;
  }
  return FERRULE_OK;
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
  if (!own->packer || strlen(name) >= sizeof wanted.name) return lacks_form(name);
  strcpy(wanted.name, name);
  size_t size = 0;
  TRY(describe(own, &(ferrule_array){0}, &size));
  wanted.size = size;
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

/* False if it has those values already. */
static bool take_weight(store *self, const ferrule_array *given) {
  const ferrule_array *own = state_find(&self->weights, given->key);
  const size_t size = (size_t)array_elements(own) * dtype_size(own->dtype);
  if (!size || (array_is_contiguous(given) && !memcmp(own->data, given->data, size))) return false;
  array_copy(own, given);
  return true;
}

/* Whether the plans that use the form are still right. */
static bool pack_again(const form *self) {
  const size_t size = self->content.size;
  if (self->name[0] != ASSUMED_MARK)
    return pack(self, (void *)self->content.data, size) == FERRULE_OK;
  void *fact = malloc(size + 1);
  const bool holds =
      fact && pack(self, fact, size) == FERRULE_OK && !memcmp(fact, self->content.data, size);
  free(fact);
  return holds;
}

static ferrule_status replace(store *self, const ferrule_array *weights, int32_t count,
                              bool *holds) {
  for (int32_t i = 0; i < count; i++) TRY(check_weight(self, &weights[i], i));
  const char **changed = malloc((count + (size_t)1) * sizeof *changed), **end = changed;
  if (!changed) return fail_memory();
  for (int32_t i = 0; i < count; i++) {
    if (take_weight(self, &weights[i])) *end++ = weights[i].key;
  }
  *holds = true;
  for (const form *each = self->forms; each && *holds; each = each->next) {
    const char **name = each->packer && each->content.data ? changed : end;
    while (name < end && !native_reads_slot(each->packer, *name)) name++;
    if (name < end) *holds = pack_again(each);
  }
  free(changed);
  return FERRULE_OK;
}

ferrule_status store_replace(store *self, const ferrule_array *weights, int32_t count,
                             bool *holds) {
  pthread_mutex_lock(&self->lock);
  return unlock(self, replace(self, weights, count, holds));
}
