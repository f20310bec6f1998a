#include "bundle.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "headers are read in place");

enum { CONTAINER_VERSION = 1, BUNDLE_VERSION = 2, HEADER_SIZE = 64, OPAQUE_BLOB = 4 };

static const char file_magic[8] =
    "\x89"
    "FPEF\r\n\x1a";
static const char marker_name[] = "ferrule.bundle";
static const char metadata_prefix[] = "ferrule.metadata/";

typedef struct {
  char magic[8];
  uint32_t version, unused;
  uint64_t size;
  char label[36];
  uint32_t header_checksum;
} file_header;

typedef struct {
  char magic[4];
  uint16_t type, codec;
  uint32_t name_size, owner_size, info_size, names_checksum;
  uint64_t total_size, payload_offset, payload_size, expanded_size;
  uint32_t payload_checksum, header_checksum;
} blob_header;

_Static_assert(sizeof(file_header) == HEADER_SIZE && sizeof(blob_header) == HEADER_SIZE,
               "no padding");

static ferrule_status corrupt(const char *path, const char *what) {
  return fail(FERRULE_ERROR_FILE, "%s: this bundle is corrupt: %s. Copy or compile it again.", path,
              what);
}

static ferrule_status too_new(const char *path, const char *what, uint32_t version) {
  return fail(FERRULE_ERROR_FILE,
              "%s: its %s version is %u, which is unknown here. Upgrade Ferrule.", path, what,
              version);
}

/* A smaller file is held whole, so that nothing that happens to it later matters. */
enum { SMALL_FILE = 2 << 20, LONGEST_NAMES = 1 << 24, PIECE = 1 << 18 };

typedef struct {
  bundle_blob public;
  blob_header header;
  uint64_t offset;
  unsigned char *held; /* the payload, if it is small and the file is not held whole */
  bool is_checked;
} blob;

struct bundle {
  char *path;
  uint32_t version;
  bytes content; /* the whole file, held or mapped */
  bool is_mapped, is_shared;
  int file; /* until a mapped one is settled, and else -1 */
  size_t count;
  blob *blobs;
};

/* Reading a mapping would raise SIGBUS if its file has been cut short. A pipe reports an error. */
static bool copy_mapped(const unsigned char *from, unsigned char *to, size_t size) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) return false;
  size_t done = 0;
  while (done < size) {
    const ssize_t count = write(ends[1], from + done, size - done < PIECE ? size - done : PIECE);
    if (count <= 0 || read(ends[0], to + done, (size_t)count) != count) break;
    done += (size_t)count;
  }
  close(ends[0]);
  close(ends[1]);
  return done == size;
}

/* Pages that a process has touched count as its memory, so they are read by the file or let go. */
static bool fetch(const bundle *self, uint64_t offset, void *data, size_t size) {
  if (offset > self->content.size || size > self->content.size - offset) return false;
  if (self->file >= 0) return read_at(self->file, offset, data, size);
  if (!self->is_mapped) return memcpy(data, self->content.data + offset, size);
  const bool is_read = copy_mapped(self->content.data + offset, data, size);
  if (!self->is_shared) madvise((void *)self->content.data, self->content.size, MADV_DONTNEED);
  return is_read;
}

static uint64_t payload_start(const blob *of) { return of->offset + of->header.payload_offset; }

static bool starts_with(const char *name, const char *prefix) {
  return !strncmp(name, prefix, strlen(prefix));
}

static bool is_small(const blob *of) {
  const char *name = of->public.name;
  return of->header.type == OPAQUE_BLOB && !starts_with(name, metadata_prefix) &&
         !starts_with(name, "ferrule.plan") && !starts_with(name, BLOB_FORM) &&
         !starts_with(name, BLOB_PACKER) && !starts_with(name, BLOB_WEIGHT);
}

static ferrule_status overwritten(const bundle *self) {
  return fail(
      FERRULE_ERROR_FILE,
      "%s: this call needs more of the bundle, but the file has been written over since it was "
      "loaded. Load it again, and have the writer rename a new file into place.",
      self->path);
}

static ferrule_status check_payload(const bundle *self, blob *of) {
  const uint64_t size = of->header.payload_size;
  uint32_t sum = 0;
  if (!self->is_mapped) sum = checksum(self->content.data + payload_start(of), size);
  unsigned char *piece = self->is_mapped ? malloc(PIECE) : NULL;
  bool is_read = piece || !self->is_mapped;
  for (uint64_t done = 0, count; piece && is_read && done < size; done += count) {
    count = size - done < PIECE ? size - done : PIECE;
    is_read = fetch(self, payload_start(of) + done, piece, count);
    if (is_read) sum = checksum_after(sum, piece, count);
  }
  free(piece);
  of->is_checked = is_read && sum == of->header.payload_checksum;
  return of->is_checked ? FERRULE_OK : corrupt(self->path, "a blob fails its checksum");
}

ferrule_status bundle_read(bundle *self, const bundle_blob *public, void *data) {
  blob *of = (blob *)public;
  const size_t size = of->header.payload_size;
  if (!data) return fail_memory();
  if (!fetch(self, payload_start(of), data, size) ||
      checksum(data, size) != of->header.payload_checksum) {
    return of->is_checked ? overwritten(self) : corrupt(self->path, "a blob fails its checksum");
  }
  if (!of->is_checked) of->is_checked = true; /* threads share it once all are */
  return FERRULE_OK;
}

static ferrule_status read_blob(bundle *self, blob *into, uint64_t room) {
  const char *path = self->path;
  blob_header *header = &into->header;
  if (room < HEADER_SIZE || !fetch(self, into->offset, header, HEADER_SIZE)) {
    return corrupt(path, "a blob's header is cut short");
  }
  if (memcmp(header->magic, "BLOB", 4) != 0 ||
      checksum(header, HEADER_SIZE - 4) != header->header_checksum) {
    return corrupt(path, "a blob's header fails its checksum");
  }
  uint64_t names_end =
      (uint64_t)HEADER_SIZE + header->name_size + header->owner_size + header->info_size;
  if (header->total_size > room || header->payload_offset > header->total_size ||
      header->payload_size > header->total_size - header->payload_offset ||
      names_end > header->payload_offset || header->payload_offset > LONGEST_NAMES ||
      (header->type == OPAQUE_BLOB && header->codec != 0)) {
    return corrupt(path, "a blob's sizes do not fit");
  }
  const size_t names = header->payload_offset - HEADER_SIZE;
  char *name = into->public.name = malloc(names + 1);
  if (!name) return fail_memory();
  if (!fetch(self, into->offset + HEADER_SIZE, name, names) ||
      checksum(name, names) != header->names_checksum) {
    return corrupt(path, "a blob fails its checksum");
  }
  name[header->name_size] = 0;
  if (!self->is_mapped) return check_payload(self, into);
  return is_small(into)
             ? bundle_read(self, &into->public, into->held = malloc(header->payload_size + 1))
             : FERRULE_OK;
}

static ferrule_status read_blobs(bundle *self) {
  const char *path = self->path;
  file_header header;
  if (!fetch(self, 0, &header, sizeof header)) return corrupt(path, "it is truncated");
  if (checksum(&header, HEADER_SIZE - 4) != header.header_checksum) {
    return corrupt(path, "its header fails its checksum");
  }
  if (header.version != CONTAINER_VERSION) return too_new(path, "format", header.version);
  /* Bytes past this size are what an interrupted append left. */
  if (header.size > self->content.size) return corrupt(path, "it is truncated");
  for (uint64_t offset = HEADER_SIZE; offset < header.size;) {
    if ((self->count & (self->count - 1)) == 0) {
      blob *more = realloc(self->blobs, (2 * self->count + 1) * sizeof *more);
      if (!more) return fail_memory();
      self->blobs = more;
    }
    blob *next = &self->blobs[self->count++];
    *next = (blob){.offset = offset};
    TRY(read_blob(self, next, header.size - offset));
    offset += next->header.total_size;
  }
  bytes marker;
  if (!bundle_find(self, marker_name, "", &marker) || marker.size < sizeof self->version) {
    return corrupt(path, "it has no version");
  }
  memcpy(&self->version, marker.data, sizeof self->version);
  const bool is_known = self->version >= 1 && self->version <= BUNDLE_VERSION;
  return is_known ? FERRULE_OK : too_new(path, "bundle", self->version);
}

static void release(bundle *self) {
  for (size_t i = 0; i < self->count; i++)
    free(self->blobs[i].public.name), free(self->blobs[i].held);
  self->is_mapped ? (void)munmap((void *)self->content.data, self->content.size)
                  : free((void *)self->content.data);
  if (self->file >= 0) close(self->file);
  free(self->blobs);
  free(self->path);
}

static ferrule_status finish_opening(const char *path, bundle draft, bundle **result) {
  draft.path = strdup(path);
  ferrule_status status = draft.path ? read_blobs(&draft) : fail_memory();
  if (status == FERRULE_OK && !(*result = malloc(sizeof draft))) status = fail_memory();
  if (status == FERRULE_OK) {
    **result = draft;
  } else {
    release(&draft);
  }
  return status;
}

ferrule_status bundle_adopt(const char *path, bytes content, bundle **result) {
  return finish_opening(path, (bundle){.file = -1, .content = content}, result);
}

/* A mapping keeps the file within reach if it is deleted or replaced, and takes no descriptor. */
ferrule_status bundle_open(const char *path, int file, bool shared, bundle **result) {
  struct stat facts;
  const size_t size = fstat(file, &facts) == 0 ? (size_t)facts.st_size : 0;
  void *mapped = size > SMALL_FILE ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  if (mapped != MAP_FAILED) {
    const bundle draft = {
        .content = {mapped, size}, .is_mapped = true, .is_shared = shared, .file = file};
    return finish_opening(path, draft, result);
  }
  const bytes whole = read_whole(file);
  const int cause = errno;
  close(file);
  if (whole.data) return bundle_adopt(path, whole, result);
  return fail(FERRULE_ERROR_FILE, "%s: cannot be read (%s). Check the file and the free memory.",
              path, strerror(cause));
}

ferrule_status bundle_settle(bundle *self) {
  for (blob *each = self->blobs; each < self->blobs + self->count; each++) {
    if (!each->is_checked) TRY(check_payload(self, each));
  }
  if (self->file >= 0) close(self->file);
  self->file = -1;
  return FERRULE_OK;
}

void bundle_close(bundle *self) {
  if (self) release(self);
  free(self);
}

bool bundle_is_old(const bundle *self) { return self->version < BUNDLE_VERSION; }

bundle_blob *bundle_next(const bundle *self, const char *prefix, const bundle_blob *last) {
  if (!self) return NULL;
  for (blob *each = last ? (blob *)last + 1 : self->blobs; each < self->blobs + self->count;
       each++) {
    if (starts_with(each->public.name, prefix)) return &each->public;
  }
  return NULL;
}

const bundle_blob *bundle_blob_named(const bundle *self, const char *prefix, const char *name) {
  const size_t length = strlen(prefix), whole = length + strlen(name);
  for (size_t i = 0; self && i < self->count; i++) {
    const bundle_blob *each = &self->blobs[i].public;
    if (self->blobs[i].header.name_size == whole && !strcmp(each->name + length, name) &&
        starts_with(each->name, prefix)) {
      return each;
    }
  }
  return NULL;
}

bool bundle_find(const bundle *self, const char *prefix, const char *name, bytes *payload) {
  const blob *found = (const blob *)bundle_blob_named(self, prefix, name);
  if (!found || !is_small(found)) return false;
  *payload = (bytes){found->held ? found->held : self->content.data + payload_start(found),
                     found->header.payload_size};
  return true;
}

bool bundle_agrees(const bundle *self, const bundle *other, const char *prefix, const char *name) {
  bytes own, its;
  return bundle_find(self, prefix, name, &own) && bundle_find(other, prefix, name, &its) &&
         own.size == its.size && !memcmp(own.data, its.data, own.size);
}

bytes bundle_in_place(const bundle *self, const bundle_blob *public) {
  const blob *of = (const blob *)public;
  const uint64_t start = payload_start(of), size = of->header.payload_size;
  const bool is_there =
      !self->is_mapped || (self->is_shared && start + size + BYTES_ALIGNMENT <= self->content.size);
  return (bytes){is_there && start % BYTES_ALIGNMENT == 0 ? self->content.data + start : NULL,
                 size};
}

ferrule_status bundle_allow_writes(bundle *self) {
  const bool needs_leave = self->is_mapped && self->is_shared;
  if (needs_leave &&
      mprotect((void *)self->content.data, self->content.size, PROT_READ | PROT_WRITE) != 0) {
    return fail_memory();
  }
  return FERRULE_OK;
}

ferrule_status bundle_copy(const bundle *self, bytes *content) {
  unsigned char *data = malloc(self->content.size);
  if (!data) return fail_memory();
  bool is_same = fetch(self, 0, data, self->content.size);
  for (const blob *each = self->blobs; is_same && each < self->blobs + self->count; each++) {
    is_same = !memcmp(data + each->offset, &each->header, HEADER_SIZE);
  }
  *content = (bytes){is_same ? data : NULL, self->content.size};
  if (is_same) return FERRULE_OK;
  free(data);
  return overwritten(self);
}

bytes bundle_payload_in(bytes copy, const bundle_blob *public) {
  const blob *of = (const blob *)public;
  return (bytes){copy.data + payload_start(of), of->header.payload_size};
}

void bundle_seal(const bundle *self, bytes copy) {
  for (const blob *each = self->blobs; each < self->blobs + self->count; each++) {
    blob_header header = each->header;
    header.payload_checksum = checksum(copy.data + payload_start(each), header.payload_size);
    header.header_checksum = checksum(&header, HEADER_SIZE - 4);
    memcpy((unsigned char *)copy.data + each->offset, &header, HEADER_SIZE);
  }
}

ferrule_status bundle_metadata(bundle *self, const char *key, const char **text, int64_t *size) {
  if (!key) return fail_null("key");
  const blob *found = (const blob *)bundle_blob_named(self, metadata_prefix, key);
  if (found) {
    char *value = malloc(found->header.payload_size + 1);
    ferrule_status status = bundle_read(self, &found->public, value);
    if (status == FERRULE_OK) status = return_text(value, found->header.payload_size, text, size);
    free(value);
    return status;
  }
  fail(FERRULE_ERROR_KEY, "%s: there is no metadata \"%s\". Its keys are:", self->path, key);
  int listed = 0;
  for (const blob *each = self->blobs; listed < 64 && each < self->blobs + self->count; each++) {
    if (strncmp(each->public.name, metadata_prefix, sizeof metadata_prefix - 1) != 0) continue;
    fail(FERRULE_ERROR_KEY, "%s%s \"%.256s\"", ferrule_error_message(), listed++ ? "," : "",
         each->public.name + sizeof metadata_prefix - 1);
  }
  return fail(FERRULE_ERROR_KEY, "%s%s.", ferrule_error_message(), listed ? "" : " none");
}

/* The marker is a bundle's first blob. */
enum { MARKED_SIZE = 2 * HEADER_SIZE + sizeof marker_name - 1 };

bool bundle_is_marked(bytes head) {
  return head.size >= MARKED_SIZE && memcmp(head.data, file_magic, sizeof file_magic) == 0 &&
         memcmp(head.data + 2 * HEADER_SIZE, marker_name, sizeof marker_name - 1) == 0;
}

bool bundle_is_file(int file) {
  unsigned char head[MARKED_SIZE];
  return read_at(file, 0, head, sizeof head) && bundle_is_marked((bytes){head, sizeof head});
}
