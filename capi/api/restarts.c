/* Saving, restoring and resetting a model's state, and sharing it with the runtime.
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
#include "for_python.h"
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
  const mode_t mode = earlier ? earlier->st_mode & 0777 : 0666;
  const int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
  if (!file) return false;
  if (earlier && fchown(descriptor, earlier->st_uid, earlier->st_gid) != 0) errno = 0;
  if (earlier) fchmod(descriptor, mode); /* the umask may have taken some away */
  bool is_written = true;
  for (int i = 0; i < count; i++)
    is_written &= fwrite(parts[i].data, 1, parts[i].size, file) == parts[i].size;
  is_written = is_written && fflush(file) == 0 && fsync(descriptor) == 0;
  return (fclose(file) == 0) & is_written;
}

static ferrule_status save(model *self, const char *path) {
  struct stat earlier;
  const bool exists = lstat(path, &earlier) == 0;
  if (exists && !S_ISREG(earlier.st_mode))
    return NATIVE_NOT_COVERED; /* a link, a pipe or a folder */
  file_head head;
  uint32_t sum;
  bytes parts[] = {{(void *)&head, 0}, {0}, {(void *)&sum, sizeof sum}};
  TRY(state_pack(&self->state, &parts[1]));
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
  ferrule_status status =
      find_packed(self, content, &packed) ? state_unpack(&self->state, packed) : NATIVE_NOT_COVERED;
  free((void *)content.data);
  const ferrule_array *seed = state_find(&self->state, SEED_SLOT);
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
  TRY(handle_enter(handle.id, KIND_MODEL, &self));
  ferrule_status status = NATIVE_NOT_COVERED;
  pthread_mutex_lock(&self->attach_lock);
  if (!object_has_peer(self) && path && *path) {
    pthread_mutex_lock(&self->state.turn);
    status = act(self, path);
    pthread_mutex_unlock(&self->state.turn);
  }
  pthread_mutex_unlock(&self->attach_lock);
  handle_leave(handle.id);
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

/* ---- For a peer ---- */

void ferrule_internal_model_take_turn(void *self) {
  pthread_mutex_lock(&((model *)self)->state.turn);
}

void ferrule_internal_model_end_turn(void *self) {
  pthread_mutex_unlock(&((model *)self)->state.turn);
}

ferrule_status ferrule_internal_model_read_state(void *self, void **packed, size_t *size) {
  native_state *state = &((model *)self)->state;
  bytes copy = {0};
  if (state->is_news) TRY(state_pack(state, &copy));
  state->is_news = false;
  *packed = (void *)copy.data;
  *size = copy.size;
  return FERRULE_OK;
}

ferrule_status ferrule_internal_model_set_state(void *self, const void *packed, size_t size) {
  native_state *state = &((model *)self)->state;
  ferrule_status status = state_unpack(state, (bytes){packed, size});
  if (status != FERRULE_OK) state_clear(state); /* no plan may run on what it held before */
  state->is_news = false;
  return status;
}

int32_t ferrule_internal_model_state_use(void *self) {
  const native_plan *plan = ((model *)self)->plan;
  return !plan || native_is_pure(plan) ? 0 : 1 + native_reads_slot(plan, SEED_SLOT);
}
