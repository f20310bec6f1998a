#include "bundle.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "headers are read in place");

enum { CONTAINER_VERSION = 1, BUNDLE_VERSION = 1, HEADER_SIZE = 64, OPAQUE_BLOB = 4 };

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

static uint32_t checksum_tables[8][256];

static void fill_checksum_tables(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t value = byte;
    for (int table = 0; table < 8; table++) {
      for (int bit = 0; bit < 8; bit++) value = value >> 1 ^ (value & 1 ? 0xEDB88320 : 0);
      checksum_tables[table][byte] = value;
    }
  }
}

uint32_t checksum(const unsigned char *data, size_t size) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_checksum_tables);
  uint32_t value = UINT32_MAX;
  for (; size >= 8; size -= 8, data += 8) {
    uint64_t word;
    memcpy(&word, data, 8);
    word ^= value;
    value = 0;
    for (int byte = 0; byte < 8; byte++) value ^= checksum_tables[7 - byte][word >> 8 * byte & 255];
  }
  for (; size > 0; size--) value = value >> 8 ^ checksum_tables[0][(value ^ *data++) & 255];
  return ~value;
}

static ferrule_status corrupt(const char *path, const char *what) {
  return fail(FERRULE_ERROR_FILE, "%s: this bundle is corrupt: %s. Copy or compile it again.", path,
              what);
}

static ferrule_status too_new(const char *path, const char *what, uint32_t version) {
  return fail(FERRULE_ERROR_FILE,
              "%s: its %s version is %u, which is unknown here. Upgrade Ferrule.", path, what,
              version);
}

static blob_header blob_at(bytes content, size_t offset) {
  blob_header blob;
  memcpy(&blob, content.data + offset, sizeof blob);
  return blob;
}

/* Bytes past this are what an interrupted append left. */
static uint64_t committed_size(bytes content) {
  file_header header;
  memcpy(&header, content.data, sizeof header);
  return header.size;
}

static ferrule_status check_blob(const char *path, bytes content, size_t offset, size_t room) {
  if (room < HEADER_SIZE) return corrupt(path, "a blob's header is cut short");
  const unsigned char *start = content.data + offset;
  blob_header blob = blob_at(content, offset);
  if (memcmp(blob.magic, "BLOB", 4) != 0 ||
      checksum(start, HEADER_SIZE - 4) != blob.header_checksum) {
    return corrupt(path, "a blob's header fails its checksum");
  }
  uint64_t names_end = (uint64_t)HEADER_SIZE + blob.name_size + blob.owner_size + blob.info_size;
  if (blob.total_size > room || blob.payload_offset > blob.total_size ||
      blob.payload_size > blob.total_size - blob.payload_offset ||
      names_end > blob.payload_offset || (blob.type == OPAQUE_BLOB && blob.codec != 0)) {
    return corrupt(path, "a blob's sizes do not fit");
  }
  if (checksum(start + HEADER_SIZE, blob.payload_offset - HEADER_SIZE) != blob.names_checksum ||
      checksum(start + blob.payload_offset, blob.payload_size) != blob.payload_checksum) {
    return corrupt(path, "a blob fails its checksum");
  }
  return FERRULE_OK;
}

ferrule_status bundle_check(const char *path, bytes content) {
  file_header header;
  if (content.size < sizeof header) return corrupt(path, "it is truncated");
  memcpy(&header, content.data, sizeof header);
  if (checksum(content.data, HEADER_SIZE - 4) != header.header_checksum) {
    return corrupt(path, "its header fails its checksum");
  }
  if (header.version != CONTAINER_VERSION) return too_new(path, "format", header.version);
  if (header.size > content.size) return corrupt(path, "it is truncated");
  for (size_t offset = HEADER_SIZE; offset < header.size;) {
    TRY(check_blob(path, content, offset, header.size - offset));
    offset += blob_at(content, offset).total_size;
  }
  bytes marker;
  uint32_t version;
  if (!bundle_find(content, marker_name, "", &marker) || marker.size < sizeof version) {
    return corrupt(path, "it has no version");
  }
  memcpy(&version, marker.data, sizeof version);
  return version == BUNDLE_VERSION ? FERRULE_OK : too_new(path, "bundle", version);
}

/* Steps `*offset`, from 0, through the opaque blobs whose names start with `prefix`. */
static bool next_opaque(bytes content, const char *prefix, size_t *offset, bytes *rest_of_name,
                        bytes *payload) {
  size_t length = strlen(prefix);
  for (;;) {
    *offset += *offset ? blob_at(content, *offset).total_size : HEADER_SIZE;
    if (*offset >= committed_size(content)) return false;
    blob_header blob = blob_at(content, *offset);
    const unsigned char *name = content.data + *offset + HEADER_SIZE;
    if (blob.type == OPAQUE_BLOB && blob.name_size >= length && !memcmp(name, prefix, length)) {
      *rest_of_name = (bytes){name + length, blob.name_size - length};
      *payload = (bytes){content.data + *offset + blob.payload_offset, blob.payload_size};
      return true;
    }
  }
}

bool bundle_find(bytes content, const char *prefix, const char *name, bytes *payload) {
  bytes found;
  for (size_t offset = 0; next_opaque(content, prefix, &offset, &found, payload);) {
    if (found.size == strlen(name) && memcmp(found.data, name, found.size) == 0) return true;
  }
  return false;
}

ferrule_status bundle_metadata(const char *path, bytes content, const char *key, const char **text,
                               int64_t *size) {
  if (!key) return fail_null("key");
  bytes name, value;
  if (bundle_find(content, metadata_prefix, key, &value)) {
    return return_text((const char *)value.data, value.size, text, size);
  }
  fail(FERRULE_ERROR_KEY, "%s: there is no metadata \"%s\". Its keys are:", path, key);
  int listed = 0;
  for (size_t offset = 0;
       listed < 64 && next_opaque(content, metadata_prefix, &offset, &name, &value);) {
    fail(FERRULE_ERROR_KEY, "%s%s \"%.*s\"", ferrule_error_message(), listed++ ? "," : "",
         (int)(name.size < 256 ? name.size : 256), name.data);
  }
  return fail(FERRULE_ERROR_KEY, "%s%s.", ferrule_error_message(), listed ? "" : " none");
}

static size_t read_all(int file, unsigned char *data, size_t size) {
  size_t done = 0;
  while (done < size) {
    ssize_t count = pread(file, data + done, size - done, (off_t)done);
    if (count == 0 || (count < 0 && errno != EINTR)) break;
    if (count > 0) done += (size_t)count;
  }
  return done;
}

/* The marker is a bundle's first blob. */
enum { MARKED_SIZE = 2 * HEADER_SIZE + sizeof marker_name - 1 };

bool bundle_is_marked(bytes head) {
  return head.size >= MARKED_SIZE && memcmp(head.data, file_magic, sizeof file_magic) == 0 &&
         memcmp(head.data + 2 * HEADER_SIZE, marker_name, sizeof marker_name - 1) == 0;
}

static bool starts_like_a_bundle(int file) {
  unsigned char head[MARKED_SIZE];
  return bundle_is_marked((bytes){head, read_all(file, head, sizeof head)});
}

static ferrule_status read_open_file(const char *path, int file, bytes *content) {
  struct stat facts;
  if (fstat(file, &facts) != 0 || !starts_like_a_bundle(file)) return FERRULE_OK;
  unsigned char *data = malloc((size_t)facts.st_size);
  if (!data) return fail_memory();
  bytes whole = {data, read_all(file, data, (size_t)facts.st_size)};
  ferrule_status status = bundle_check(path, whole);
  if (status == FERRULE_OK) {
    *content = whole;
  } else {
    free(data);
  }
  return status;
}

ferrule_status bundle_read(const char *path, bytes *content) {
  *content = (bytes){0};
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return FERRULE_OK;
  ferrule_status status = read_open_file(path, file, content);
  close(file);
  return status;
}
