#include "npz.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/bytes.h"

enum { ZIP64_VERSION = 45, UTF8_NAMES = 1 << 11, FIRST_DAY = 0x21, NPY_HEADER = 448 };

static const char *const type_names[] = {
    [FERRULE_REAL16] = "<f2",    [FERRULE_REAL32] = "<f4",     [FERRULE_REAL64] = "<f8",
    [FERRULE_INT8] = "|i1",      [FERRULE_INT16] = "<i2",      [FERRULE_INT32] = "<i4",
    [FERRULE_INT64] = "<i8",     [FERRULE_UINT8] = "|u1",      [FERRULE_BOOL] = "|b1",
    [FERRULE_COMPLEX64] = "<c8", [FERRULE_COMPLEX128] = "<c16"};

typedef struct {
  const char *key;
  uint64_t offset, size;
  uint32_t checksum;
} member;

static void put(FILE *file, uint64_t value, int size) {
  for (; size > 0; size--, value >>= 8) fputc(value & 255, file);
}

/* The bytes of an .npy file, which the caller frees. The header has room for any shape. */
static char *as_npy(const ferrule_array *array, uint64_t *size) {
  *size = NPY_HEADER + (uint64_t)array_elements(array) * dtype_size(array->dtype);
  char *content = malloc(*size);
  if (!content) return NULL;
  char *end = mempcpy(content, "\x93NUMPY\1\0", 8);
  end = mempcpy(end, &(uint16_t){NPY_HEADER - 10}, 2);
  end +=
      sprintf(end, "{'descr': '%s', 'fortran_order': False, 'shape': (", type_names[array->dtype]);
  for (int32_t axis = 0; axis < array->rank; axis++) {
    end += sprintf(end, "%" PRId64 ",", array->shape[axis]);
  }
  end = stpcpy(end, ")}");
  memset(end, ' ', (size_t)(content + NPY_HEADER - end));
  content[NPY_HEADER - 1] = '\n';
  ferrule_array values = *array;
  values.data = content + NPY_HEADER;
  array_set_contiguous(&values);
  array_copy(&values, array);
  return content;
}

/* Sizes and offsets are always in the zip64 field, so that one form serves any array. */
static void put_header(FILE *file, const member *self, bool in_directory) {
  int wide_fields = in_directory ? 3 : 2;
  fputs(in_directory ? "PK\1\2" : "PK\3\4", file);
  if (in_directory) put(file, ZIP64_VERSION, 2);
  put(file, ZIP64_VERSION, 2), put(file, UTF8_NAMES, 2);
  put(file, 0, 4), put(file, FIRST_DAY, 2); /* method, time and date */
  put(file, self->checksum, 4), put(file, UINT64_MAX, 8);
  put(file, strlen(self->key) + strlen(".npy"), 2), put(file, 4 + 8 * wide_fields, 2);
  if (in_directory) put(file, 0, 10), put(file, UINT32_MAX, 4); /* comment to attributes; offset */
  fprintf(file, "%s.npy", self->key);
  put(file, 1, 2), put(file, 8 * wide_fields, 2);
  put(file, self->size, 8), put(file, self->size, 8);
  if (in_directory) put(file, self->offset, 8);
}

static void put_directory(FILE *file, const member *members, int32_t count, const char *comment) {
  uint64_t start = (uint64_t)ftello(file);
  for (int32_t index = 0; index < count; index++) put_header(file, &members[index], true);
  uint64_t end = (uint64_t)ftello(file);
  if (count > 0) {
    fputs("PK\6\6", file), put(file, 44, 8);
    put(file, ZIP64_VERSION, 2), put(file, ZIP64_VERSION, 2), put(file, 0, 8);
    put(file, count, 8), put(file, count, 8), put(file, end - start, 8), put(file, start, 8);
    fputs("PK\6\7", file), put(file, 0, 4), put(file, end, 8), put(file, 1, 4);
  }
  size_t length = strnlen(comment, UINT16_MAX);
  fputs("PK\5\6", file), put(file, 0, 4), put(file, count, 2), put(file, count, 2);
  put(file, end - start, 4), put(file, start < UINT32_MAX ? start : UINT32_MAX, 4);
  put(file, length, 2), fwrite(comment, 1, length, file);
}

static bool put_member(FILE *file, const ferrule_array *array, member *self) {
  *self = (member){.key = array->key, .offset = (uint64_t)ftello(file)};
  char *content = as_npy(array, &self->size);
  if (!content) return false;
  self->checksum = checksum((unsigned char *)content, self->size);
  put_header(file, self, false);
  fwrite(content, 1, self->size, file);
  free(content);
  return true;
}

bool npz_write(FILE *file, const ferrule_array *arrays, int32_t count, const char *comment) {
  member *members = calloc((size_t)count + 1, sizeof *members);
  bool written = members != NULL;
  for (int32_t index = 0; written && index < count; index++) {
    written = put_member(file, &arrays[index], &members[index]);
  }
  if (written) put_directory(file, members, count, comment);
  free(members);
  return written && !ferror(file);
}
