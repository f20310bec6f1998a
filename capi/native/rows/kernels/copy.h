/* Copies between the caller's arrays and scratch memory, converting real kinds on the way. */
#pragma once

#include "kernels/functions.h"
#include "rows/row_kernels.h"

/* Each body is written once, for constant values of these two. */
typedef struct {
  int storing;    /* from scratch memory to the caller */
  int converting; /* the caller has the other real kind */
} route;

INLINE ptrdiff_t caller_size(route way) { return way.converting ? sizeof(other_real) : SIZE; }

INLINE vec load_caller(route way, const char *from) {
  if (!way.converting) return load(from);
  other_vec x;
  memcpy(&x, from, sizeof x);
  return __builtin_convertvector(x, vec);
}

INLINE void store_caller(route way, char *to, vec x) {
  x = with_plain_nans(x);
  if (way.converting) {
    other_vec converted = __builtin_convertvector(x, other_vec);
    memcpy(to, &converted, sizeof converted);
  } else {
    store(to, x);
  }
}

INLINE void copy_vector(route way, char *scratch, char *caller) {
  if (way.storing) {
    store_caller(way, caller, load(scratch));
  } else {
    store(scratch, load_caller(way, caller));
  }
}

INLINE void copy_element(route way, char *scratch, char *caller) {
  other_real other;
  if (way.storing) {
    real x = load_real(scratch);
    if (__builtin_expect(x != x, 0)) x = NAN;
    other = (other_real)x;
    memcpy(caller, way.converting ? (void *)&other : (void *)&x, caller_size(way));
  } else if (way.converting) {
    memcpy(&other, caller, sizeof other);
    store_real(scratch, (real)other);
  } else {
    store_real(scratch, load_real(caller));
  }
}

/* The elements are adjacent in scratch memory. A last, partial vector overlaps the one before. */
INLINE void copy_line(route way, char *scratch, char *caller, ptrdiff_t count, ptrdiff_t stride) {
  if (stride == caller_size(way) && count >= LANES) {
    ptrdiff_t last = count - LANES;
    for (ptrdiff_t i = 0; i < last; i += LANES) {
      copy_vector(way, scratch + i * SIZE, caller + i * stride);
    }
    copy_vector(way, scratch + last * SIZE, caller + last * stride);
  } else {
    for (ptrdiff_t i = 0; i < count; i++)
      copy_element(way, scratch + i * SIZE, caller + i * stride);
  }
}

/* LANES rows by LANES features, of which the caller has the features adjacent. */
INLINE void copy_square(route way, char *scratch, ptrdiff_t line, char *caller,
                        ptrdiff_t row_stride) {
  vec square[LANES];
  UNROLLED for (int i = 0; i < LANES; i++) {
    square[i] = way.storing ? load(scratch + i * line) : load_caller(way, caller + i * row_stride);
  }
  /* The copy comes in bursts, too short for the hardware to fetch the block after next itself. */
  const char *later = caller + 2 * (line / SIZE) * row_stride;
  UNROLLED for (int i = 0; i < LANES; i++) __builtin_prefetch(later + i * row_stride, 0, 2);
  transpose(square);
  UNROLLED for (int i = 0; i < LANES; i++) {
    if (way.storing) {
      store_caller(way, caller + i * row_stride, square[i]);
    } else {
      store(scratch + i * line, square[i]);
    }
  }
}

/* LANES rows of at most `room` features, which the caller has without gaps. The vectors are
 * interleaved as if there were `room`, and each row's spare ones are overwritten by the next row.
 */
INLINE void store_narrow_rows(route way, const char *scratch, ptrdiff_t line, const sheet *s,
                              char *caller, const int room) {
  vec features[LANES], next[LANES];
  char rows[LANES * LANES * sizeof(double)];
  UNROLLED for (int i = 0; i < room; i++) features[i] =
      load(scratch + (i < s->count ? i : 0) * line);
  UNROLLED for (int span = 1; span < room; span *= 2) {
    UNROLLED for (int i = 0; i < room / 2; i++) {
      zip(features[i], features[i + room / 2], &next[2 * i], &next[2 * i + 1]);
    }
    UNROLLED for (int i = 0; i < room; i++) features[i] = next[i];
  }
  UNROLLED for (int i = 0; i < room; i++)
      store_caller(way, rows + i * LANES * caller_size(way), features[i]);
  const ptrdiff_t bytes = room * caller_size(way);
  UNROLLED for (int r = 0; r < LANES - 1; r++)
      memcpy(caller + r * s->row_stride, rows + r * bytes, bytes);
  /* The last row goes in two halves that may overlap. */
  const char *last = rows + (LANES - 1) * bytes;
  const ptrdiff_t second = s->row_stride - bytes / 2;
  caller += (LANES - 1) * s->row_stride;
  memcpy(caller, last, bytes / 2);
  memcpy(caller + second, last + second, bytes / 2);
}

INLINE ptrdiff_t store_narrow(route way, const char *scratch, ptrdiff_t line, const sheet *s,
                              const int room) {
  ptrdiff_t done = 0;
  for (; room <= LANES && done + LANES <= s->rows; done += LANES) {
    store_narrow_rows(way, scratch + done * SIZE, line, s, s->data + done * s->row_stride, room);
  }
  return done;
}

/* Rows of fewer features than lanes, which are adjacent. The compiler drops the part of the
 * transposition that lies beyond `room`. */
INLINE ptrdiff_t load_narrow(char *scratch, ptrdiff_t line, const sheet *s, const int room) {
  ptrdiff_t done = 0;
  for (; room <= LANES && done + LANES <= s->rows; done += LANES) {
    vec square[LANES];
    const char *row = s->data + done * s->row_stride;
    UNROLLED for (int i = 0; i < LANES; i++, row += s->row_stride) square[i] =
        load_part(row, s->count);
    transpose(square);
    UNROLLED for (int i = 0; i < room && i < LANES; i++) {
      if (i <= room / 2 || i < s->count) store(scratch + i * line + done * SIZE, square[i]);
    }
  }
  return done;
}

/* The same the other way, for rows that are too wide for `store_narrow` or have gaps. */
INLINE ptrdiff_t store_row_parts(const char *scratch, ptrdiff_t line, const sheet *s) {
  ptrdiff_t done = 0;
  for (; done + LANES <= s->rows; done += LANES) {
    vec square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) {
      square[i] = with_plain_nans(load(scratch + (i < s->count ? i : 0) * line + done * SIZE));
    }
    transpose(square);
    char *row = s->data + done * s->row_stride;
    UNROLLED for (int i = 0; i < LANES; i++, row += s->row_stride)
        store_part(row, square[i], s->count);
  }
  return done;
}

INLINE void copy_sheet(route way, char *scratch, ptrdiff_t width, const sheet *shared) {
  const sheet s = *shared;
  const ptrdiff_t line = width * SIZE;
  ptrdiff_t done = 0;
  if (s.stride == caller_size(way) && s.count >= LANES) {
    for (; done + LANES <= s.rows; done += LANES) {
      for (ptrdiff_t next = 0; next < s.count; next += LANES) {
        ptrdiff_t i = next + LANES > s.count ? s.count - LANES : next;
        copy_square(way, scratch + i * line + done * SIZE, line,
                    s.data + done * s.row_stride + i * s.stride, s.row_stride);
      }
    }
  } else if (way.storing && s.count > 1 && s.count <= 8 && s.stride == caller_size(way) &&
             s.row_stride == s.count * s.stride) {
    done = s.count == 2   ? store_narrow(way, scratch, line, &s, 2)
           : s.count <= 4 ? store_narrow(way, scratch, line, &s, 4)
                          : store_narrow(way, scratch, line, &s, 8);
  } else if (HAS_MASKS && !way.converting && s.stride == SIZE && s.count > 2) {
    done = way.storing    ? store_row_parts(scratch, line, &s)
           : s.count <= 4 ? load_narrow(scratch, line, &s, 4)
           : s.count <= 8 ? load_narrow(scratch, line, &s, 8)
                          : load_narrow(scratch, line, &s, 16);
  }
  if (done == s.rows) return;
  for (ptrdiff_t i = 0; i < s.count; i++) {
    copy_line(way, scratch + i * line + done * SIZE, s.data + done * s.row_stride + i * s.stride,
              s.rows - done, s.row_stride);
  }
}

#define DEFINE_COPIES(name, storing, converting)                                          \
  static void name##_sheet(char *scratch, ptrdiff_t width, const sheet *sheet) {          \
    copy_sheet((route){storing, converting}, scratch, width, sheet);                      \
  }                                                                                       \
  static void name##_line(char *scratch, char *data, ptrdiff_t count, ptrdiff_t stride) { \
    copy_line((route){storing, converting}, scratch, data, count, stride);                \
  }
DEFINE_COPIES(load_same, 0, 0)
DEFINE_COPIES(load_other, 0, 1)
DEFINE_COPIES(store_same, 1, 0)
DEFINE_COPIES(store_other, 1, 1)
