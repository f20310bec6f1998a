/* The serialised plan, which ferrule/_native/format.py writes and docs/internals/plan.md describes.
 *
 * A plan does one thing for one signature of inputs. It is a header, a list of forms, its ports and
 * steps, and then a data section. Every field is little-endian. Nothing in it depends on the CPU.
 *
 * A *form* is a constant in the layout that a kernel reads, which the model's store holds for all
 * plans. The executors find forms in a table, whose entry 0 is the data section. Each starts at a
 * multiple of PLAN_ALIGNMENT, and a vector may be read from its last byte. The addresses last as
 * long as the plan, but the values of any entry after the first may change between calls.
 */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "ferrule.h"
#include "kernels/map_codes.h"

#define PLAN_MAGIC "FRULPLAN"

enum {
  PLAN_VERSION = 3,
  PLAN_ALIGNMENT = 64, /* of the data section, and the widest vector */
  PANEL_BYTES = 64,    /* a constant matrix comes in panels of columns this wide */
  MAX_ROW_BYTES = 1 << 24
};

typedef struct {
  char name[72]; /* ends with a NUL */
  uint64_t size;
} plan_form;

/* Where a constant starts: so many bytes into an entry of the table of forms. */
typedef struct {
  uint32_t form, offset;
} plan_constant;

static inline const char *constant_at(const bytes *forms, plan_constant constant) {
  return (const char *)forms[constant.form].data + constant.offset;
}

enum {
  VARIANT_SKIPS_ONE = 1,    /* no batch axis may have extent 1 */
  VARIANT_IGNORES_KEYS = 2, /* inputs with unknown keys are left unread */
  VARIANT_ORDERED = 4,      /* inputs must come in the order of the ports */
  /* In place of steps it has the record of tensors/record.h. It has no batch, and `batch_axes` is 1
   * for any axis whose extent is not fixed. */
  VARIANT_TENSORS = 8,
  VARIANT_NARROWED = 16, /* it computes some of the model's real64 values in real32 */
  VARIANT_ROUNDS = 32    /* some of its products may round their factors to bfloat16 */
};

/* The calls that a plan takes. Its ports are its inputs and then its results. */
typedef struct {
  uint32_t flags;
  uint32_t batch_rank;
  uint32_t least_batch, most_batch; /* bound each batch axis; UINT32_MAX is no bound */
  uint32_t input_count, result_count;
} plan_variant;

typedef struct {
  char magic[8];
  uint64_t checksum; /* the sum of all later 64-bit words */
  uint32_t version;
  uint32_t form_count, step_count;
  uint32_t row_bytes; /* scratch memory for one row */
  plan_variant variant;
  uint64_t record, record_words; /* in the data section */
  uint64_t data_bytes;
} plan_header;

enum {
  PORT_NEEDS_KEY = 1,  /* never filled by position */
  PORT_EXACT_KIND = 2, /* the other real kind does not convert */
  PORT_UNREAD = 4,     /* must be given, but may be any array */
  PORT_ABSENT = 8,     /* must not be given */
  PORT_JOINED = 16,    /* ports with one offset share their last axis, split as the caller likes */
  PORT_NEEDS_32_BITS = 32, /* narrower integers do not convert: the model's sums would wrap */
  /* With PORT_UNREAD, for a bool parameter: it must be one bool or integer with this value. */
  PORT_FALSE = 64,
  PORT_TRUE = 128,
  /* The model has real16, which the plan holds as real32. A result has no other flag. */
  PORT_REAL16 = 256
};

/* The axis runs over the batch axes whose bits are set, in order, and then over `extent`. */
typedef struct {
  uint32_t batch_axes, extent;
} plan_axis;

/* An input or result. One row of it lies in scratch memory at `offset`, in row-major order. */
typedef struct {
  uint32_t key; /* where the text starts in the data section */
  uint32_t flags;
  uint32_t dtype;
  uint32_t offset;
  uint32_t place; /* among joined ports */
  uint32_t rank;
  plan_axis axes[FERRULE_MAX_RANK];
} plan_port;
