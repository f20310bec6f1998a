#include "packed_file.h"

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
#include "native/native.h"

/* That of ferrule/_values/storage.py, with the JSON that follows it. */
typedef struct {
  char magic[8];
  uint32_t layout, version;
  char kind[32];
  uint64_t json_size;
  char json[200];
} file_head;

/* Returns how much of it the file holds. */
static size_t write_head(packed_file self, size_t state_size, file_head *head) {
  *head = (file_head){{'\x89', 'F', 'R', 'U', 'L', 'E', '\r', '\n'}, 1, 2, "", 0, ""};
  strncpy(head->kind, self.kind, sizeof head->kind - 1);
  head->json_size =
      snprintf(head->json, sizeof head->json,
               "{\"dict\": [[\"sha256\", \"%.64s\"], [\"native\", {\"bytes\": [0, %-20zu]}]]}",
               self.hash, state_size);
  return offsetof(file_head, json) + head->json_size;
}

static bool write_parts(const char *path, const struct stat *earlier, const bytes *parts,
                        int count) {
  FILE *file = file_create(path, 0666, earlier);
  if (!file) return false;
  for (int i = 0; i < count; i++) fwrite(parts[i].data, 1, parts[i].size, file);
  return fclose(file) == 0;
}

ferrule_status replace_file(const char *model, const char *path, const bytes *parts, int count) {
  struct stat earlier;
  const bool exists = lstat(path, &earlier) == 0;
  if (exists && !S_ISREG(earlier.st_mode)) return NATIVE_NOT_COVERED;
  char *partial;
  if (asprintf(&partial, "%s.%08x.partial", path, (unsigned)seed_at_random()) < 0)
    return fail_memory();
  ferrule_status status = FERRULE_OK;
  if (!write_parts(partial, exists ? &earlier : NULL, parts, count) || rename(partial, path) != 0) {
    status =
        fail(FERRULE_ERROR_FILE,
             "%s: %s: cannot be written (%s). Check its folder and the free space. Any earlier "
             "file of that name is unchanged.",
             model, path, strerror(errno));
    unlink(partial);
  }
  free(partial);
  return status;
}

ferrule_status packed_file_write(packed_file self, const char *path, const native_state *arrays) {
  file_head head;
  uint32_t sum;
  bytes parts[] = {{(void *)&head, 0}, {0}, {(void *)&sum, sizeof sum}};
  TRY(state_pack(arrays, &parts[1]));
  parts[0].size = write_head(self, parts[1].size, &head);
  sum = checksum_after(checksum(&head, parts[0].size), parts[1].data, parts[1].size);
  const ferrule_status status = replace_file(self.model, path, parts, 3);
  free((void *)parts[1].data);
  return status;
}

static bool find_packed(packed_file self, bytes content, bytes *packed) {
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

ferrule_status packed_file_read(packed_file self, const char *path, native_state *arrays) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return NATIVE_NOT_COVERED;
  bytes content = read_whole(file), packed;
  close(file);
  const ferrule_status status =
      find_packed(self, content, &packed) ? state_unpack(arrays, packed) : NATIVE_NOT_COVERED;
  free((void *)content.data);
  return status;
}
