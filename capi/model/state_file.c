/* Saving, restoring and resetting a model's state.
 *
 * Until a model has a peer, all of its state is its plans', and a restart needs no Python. The file
 * is the simplest that ferrule/_model/state_file.py reads: the model's hash, and the packed state.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/seed.h"
#include "base/writing.h"
#include "model.h"
#include "python/runtime.h"
#include "stored.h"

/* That of ferrule/_values/storage.py, with the JSON that follows it. */
typedef struct {
  char magic[8];
  uint32_t layout, version;
  char kind[32];
  uint64_t json_size;
  char json[200];
} file_head;

/* Returns how much of it the file holds. */
static size_t write_head(const model *self, size_t state_size, file_head *head) {
  *head = (file_head){{'\x89', 'F', 'R', 'U', 'L', 'E', '\r', '\n'}, 1, 2, "model state", 0, ""};
  head->json_size =
      snprintf(head->json, sizeof head->json,
               "{\"dict\": [[\"sha256\", \"%.64s\"], [\"native\", {\"bytes\": [0, %-20zu]}]]}",
               self->facts[FACT_HASH] ? self->facts[FACT_HASH] : "", state_size);
  return offsetof(file_head, json) + head->json_size;
}

static bool write_parts(const char *path, const struct stat *earlier, const bytes *parts,
                        int count) {
  FILE *file = file_create(path, 0666, earlier);
  if (!file) return false;
  for (int i = 0; i < count; i++) fwrite(parts[i].data, 1, parts[i].size, file);
  return fclose(file) == 0;
}

static ferrule_status save(model *self, const char *path) {
  struct stat earlier;
  const bool exists = lstat(path, &earlier) == 0;
  if (exists && !S_ISREG(earlier.st_mode))
    return NATIVE_NOT_COVERED; /* a link, a pipe or a folder */
  file_head head;
  uint32_t sum;
  bytes parts[] = {{(void *)&head, 0}, {0}, {(void *)&sum, sizeof sum}};
  TRY(state_pack(&self->store.state, &parts[1]));
  parts[0].size = write_head(self, parts[1].size, &head);
  sum = checksum_after(checksum(&head, parts[0].size), parts[1].data, parts[1].size);
  char *partial;
  ferrule_status status = FERRULE_OK;
  if (asprintf(&partial, "%s.%08x.partial", path, (unsigned)seed_at_random()) < 0) {
    partial = NULL;
    status = fail_memory();
  } else if (!write_parts(partial, exists ? &earlier : NULL, parts, 3) ||
             rename(partial, path) != 0) {
    status =
        fail(FERRULE_ERROR_FILE,
             "%s: %s: cannot be written (%s). Check its folder and the free space. Any earlier "
             "file of that name is unchanged.",
             self->settings.name, path, strerror(errno));
    unlink(partial);
  }
  free(partial);
  free((void *)parts[1].data);
  return status;
}

/* The packed state, if `save` wrote this for the model. The runtime reads or refuses all else. */
static bool find_packed(const model *self, bytes content, bytes *packed) {
  file_head head;
  uint32_t sum;
  const size_t head_size = write_head(self, 0, &head);
  if (content.size < head_size + sizeof sum) return false;
  *packed = (bytes){content.data + head_size, content.size - head_size - sizeof sum};
  write_head(self, packed->size, &head);
  memcpy(&sum, packed->data + packed->size, sizeof sum);
  return !memcmp(content.data, &head, head_size) &&
         checksum(content.data, content.size - sizeof sum) == sum;
}

static ferrule_status restore(model *self, const char *path) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return NATIVE_NOT_COVERED;
  bytes content = read_whole(file), packed;
  close(file);
  ferrule_status status = find_packed(self, content, &packed)
                              ? state_unpack(&self->store.state, packed)
                              : NATIVE_NOT_COVERED;
  free((void *)content.data);
  const ferrule_array *seed = state_find(&self->store.state, SEED_SLOT);
  if (status != FERRULE_OK || !seed || seed->dtype != FERRULE_INT64 || seed->rank) return status;
  return model_show_seed(self, *(const int64_t *)seed->data);
}

static ferrule_status reset(model *self, const char *path) {
  (void)path;
  return stored_reset_state(self);
}

static ferrule_status without_peer(ferrule_model handle, ferrule_status act(model *, const char *),
                                   const char *path) {
  model *self;
  TRY(handle_retain(handle.id, KIND_MODEL, &self));
  ferrule_status status = NATIVE_NOT_COVERED;
  pthread_mutex_lock(&self->attach_lock);
  if (!object_has_peer(self) && path && *path) {
    pthread_mutex_lock(&self->store.state.turn);
    status = act(self, path);
    kind_changes += act != save;
    pthread_mutex_unlock(&self->store.state.turn);
  }
  pthread_mutex_unlock(&self->attach_lock);
  object_release(self);
  return status;
}

ferrule_status ferrule_model_save_state(ferrule_model handle, const char *path) {
  ferrule_status status = without_peer(handle, save, path);
  return status == NATIVE_NOT_COVERED ? runtime_call("model_save_state", "Ms", handle, path)
                                      : status;
}

ferrule_status ferrule_model_restore_state(ferrule_model handle, const char *path) {
  ferrule_status status = without_peer(handle, restore, path);
  return status == NATIVE_NOT_COVERED ? runtime_call("model_restore_state", "Ms", handle, path)
                                      : status;
}

ferrule_status ferrule_model_reset_state(ferrule_model handle) {
  ferrule_status status = without_peer(handle, reset, "no file");
  return status == NATIVE_NOT_COVERED ? runtime_call("model_reset_state", "M", handle) : status;
}
