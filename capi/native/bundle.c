#include "bundle.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "headers are read in place");

enum { CONTAINER_VERSION = 1, BUNDLE_VERSION = 1, HEADER_SIZE = 64, OPAQUE_BLOB = 4 };

static const char file_magic[8] =
    "\x89"
    "FPEF\r\n\x1a";
static const char marker_name[] = "ferrule.bundle";
static const char plan_name[] = "ferrule.plan";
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
  blob_header header;
  uint64_t offset;
  char *name;
  unsigned char *held; /* the payload, unless it is in `content` or stays in the file */
} blob;

struct bundle {
  char *path;
  int file;      /* or -1 if it has `content` */
  bytes content; /* has no data while there is a file */
  bool is_mapped;
  size_t count;
  blob *blobs;
};

static bool fetch(const bundle *self, uint64_t offset, void *data, size_t size) {
  if (offset > self->content.size || size > self->content.size - offset) return false;
  if (!self->content.data) return read_at(self->file, offset, data, size);
  memcpy(data, self->content.data + offset, size);
  return true;
}

static uint64_t payload_start(const blob *of) { return of->offset + of->header.payload_offset; }

static bool is_plan(const blob *of) { return !strncmp(of->name, plan_name, sizeof plan_name - 1); }

static bool payload_is_sound(const bundle *self, const blob *of) {
  const uint64_t size = of->header.payload_size;
  if (self->content.data && !self->is_mapped) {
    return checksum(self->content.data + payload_start(of), size) == of->header.payload_checksum;
  }
  /* Through the file, since pages that a process has touched count as its memory. */
  unsigned char *piece = malloc(PIECE);
  uint32_t sum = 0;
  bool is_read = piece;
  for (uint64_t done = 0, count; is_read && done < size; done += count) {
    count = size - done < PIECE ? size - done : PIECE;
    is_read = read_at(self->file, payload_start(of) + done, piece, count);
    if (is_read) sum = checksum_after(sum, piece, count);
  }
  free(piece);
  return is_read && sum == of->header.payload_checksum;
}

static ferrule_status read_payload(const bundle *self, const blob *of, unsigned char *data) {
  const size_t size = of->header.payload_size;
  if (!data) return fail_memory();
  bool is_sound = fetch(self, payload_start(of), data, size) &&
                  checksum(data, size) == of->header.payload_checksum;
  return is_sound ? FERRULE_OK : corrupt(self->path, "a blob fails its checksum");
}

static ferrule_status read_blob(const bundle *self, blob *into, uint64_t room) {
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
  if (!(into->name = malloc(names + 1))) return fail_memory();
  if (!fetch(self, into->offset + HEADER_SIZE, into->name, names) ||
      checksum(into->name, names) != header->names_checksum) {
    return corrupt(path, "a blob fails its checksum");
  }
  into->name[header->name_size] = 0;
  if (!self->content.data && header->type == OPAQUE_BLOB) {
    if (!strcmp(into->name, plan_name)) return FERRULE_OK; /* it is checked when it is read */
    if (!is_plan(into))
      return read_payload(self, into, into->held = malloc(header->payload_size + 1));
  }
  return payload_is_sound(self, into) ? FERRULE_OK : corrupt(path, "a blob fails its checksum");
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
  uint32_t version;
  if (!bundle_find(self, marker_name, "", &marker) || marker.size < sizeof version) {
    return corrupt(path, "it has no version");
  }
  memcpy(&version, marker.data, sizeof version);
  return version == BUNDLE_VERSION ? FERRULE_OK : too_new(path, "bundle", version);
}

static void release(bundle *self) {
  for (size_t i = 0; i < self->count; i++) free(self->blobs[i].name), free(self->blobs[i].held);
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

ferrule_status bundle_open(const char *path, int file, bool shared, bundle **result) {
  struct stat facts;
  bundle draft = {.file = file,
                  .content.size = fstat(file, &facts) == 0 ? (size_t)facts.st_size : 0};
  bytes whole = draft.content.size <= SMALL_FILE ? read_whole(file) : (bytes){0};
  if (whole.data) {
    close(file);
    return bundle_adopt(path, whole, result);
  }
  void *mapped =
      shared ? mmap(NULL, draft.content.size, PROT_READ, MAP_SHARED, file, 0) : MAP_FAILED;
  draft.is_mapped = mapped != MAP_FAILED;
  if (draft.is_mapped) draft.content.data = mapped;
  return finish_opening(path, draft, result);
}

void bundle_close(bundle *self) {
  if (self) release(self);
  free(self);
}

static const blob *find_blob(const bundle *self, const char *prefix, const char *name) {
  const size_t length = strlen(prefix);
  for (size_t i = 0; self && i < self->count; i++) {
    const blob *each = &self->blobs[i];
    if (each->header.type == OPAQUE_BLOB && each->header.name_size == length + strlen(name) &&
        !strncmp(each->name, prefix, length) && !strcmp(each->name + length, name)) {
      return each;
    }
  }
  return NULL;
}

bool bundle_find(const bundle *self, const char *prefix, const char *name, bytes *payload) {
  const blob *found = find_blob(self, prefix, name);
  if (!found || is_plan(found)) return false;
  *payload = (bytes){found->held ? found->held : self->content.data + payload_start(found),
                     found->header.payload_size};
  return true;
}

ferrule_status bundle_open_plan(const bundle *self, const char *name, native_plan **plan) {
  const blob *found = find_blob(self, *name ? "ferrule.plan/" : plan_name, name);
  *plan = NULL;
  if (!found || !found->header.payload_size) return FERRULE_OK;
  const uint64_t start = payload_start(found), size = found->header.payload_size;
  const bool has_margin = !self->is_mapped || start + size + BYTES_ALIGNMENT <= self->content.size;
  ferrule_status status;
  if (self->content.data && start % BYTES_ALIGNMENT == 0 && has_margin) {
    status = native_open_in_place(self->content.data + start, size, NULL, plan);
  } else {
    unsigned char *own = allocate_with_margin(size);
    if ((status = read_payload(self, found, own)) != FERRULE_OK) {
      free(own);
      return status;
    }
    status = native_open_in_place(own, size, own, plan);
  }
  return status == FERRULE_OK ? status
                              : fail(status, "%s: %s", self->path, ferrule_error_message());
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
  return fail(
      FERRULE_ERROR_FILE,
      "%s: this call needs the model inside the bundle, but the file has been written over "
      "since it was loaded. Load it again, and have the writer rename a new file into place.",
      self->path);
}

ferrule_status bundle_metadata(const bundle *self, const char *key, const char **text,
                               int64_t *size) {
  if (!key) return fail_null("key");
  bytes value;
  if (bundle_find(self, metadata_prefix, key, &value)) {
    return return_text((const char *)value.data, value.size, text, size);
  }
  fail(FERRULE_ERROR_KEY, "%s: there is no metadata \"%s\". Its keys are:", self->path, key);
  int listed = 0;
  for (const blob *each = self->blobs; listed < 64 && each < self->blobs + self->count; each++) {
    if (strncmp(each->name, metadata_prefix, sizeof metadata_prefix - 1) != 0) continue;
    fail(FERRULE_ERROR_KEY, "%s%s \"%.256s\"", ferrule_error_message(), listed++ ? "," : "",
         each->name + sizeof metadata_prefix - 1);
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
