/* A step whose sizes are bound and checked, in the form that its kernel runs.
 *
 * A job splits into tasks, which may run in any order and on any thread. No result depends on how
 * it is split. Strides are in bytes from here on.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "kernels.h"
#include "record.h"

static inline int64_t least_of(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most_of(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t parts_of(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

/* A buffer's start is kept apart, since scratch memory and a scan's windows move. */
typedef struct {
  char *const *base;
  ptrdiff_t offset;
} place;

static inline char *address_of(place at) { return *at.base + at.offset; }

typedef struct {
  place at;
  int32_t dtype, rank;
  int64_t shape[FERRULE_MAX_RANK], strides[FERRULE_MAX_RANK];
} view;

/* The byte offset of element number `index` of the first `rank` axes, in row-major order. */
static inline ptrdiff_t offset_within(int64_t index, int32_t rank, const int64_t *shape,
                                      const int64_t *strides) {
  ptrdiff_t offset = 0;
  for (int32_t i = rank - 1; i > 0 && index; index /= shape[i--]) {
    offset += index % shape[i] * strides[i];
  }
  return rank ? offset + index * strides[0] : 0;
}

/* Steps through the elements of the first `rank` axes of two arrays, with few divisions. */
typedef struct {
  int64_t index, left; /* before the last axis starts again */
  ptrdiff_t to, from;
} pair_cursor;

static inline void advance_pair(pair_cursor *at, int32_t rank, const int64_t *shape,
                                const int64_t *to_strides, const int64_t *from_strides) {
  at->index++;
  if (at->left-- > 0) {
    at->to += to_strides[rank - 1], at->from += from_strides[rank - 1];
    return;
  }
  at->left = rank ? shape[rank - 1] - 1 - at->index % shape[rank - 1] : 0;
  at->to = offset_within(at->index, rank, shape, to_strides);
  at->from = offset_within(at->index, rank, shape, from_strides);
}

/* `advance_pair` leads from here to element number `index`. */
static inline pair_cursor pair_before(int64_t index) { return (pair_cursor){.index = index - 1}; }

/* Runs the tasks from `first` up to `end`. False if the values make it fail. */
typedef bool job_kernel(const void *job, int64_t first, int64_t end, char *scratch);

/* ---- Moves ---- */

/* Two axes of a move. Nothing need be aligned, and nothing outside them is touched. */
typedef struct {
  char *to;
  const char *from;
  ptrdiff_t lines, to_line, from_line;
  ptrdiff_t length, to_step, from_step;
  int32_t to_dtype, from_dtype;
} plane;

typedef void plane_kernel(const plane *plane);

/* With `plain_nans`, all NaNs arrive as the same one. */
plane_kernel *plane_kernel_for(const tensor_kernels *const kernels[2], int32_t to_dtype,
                               int32_t from_dtype, bool plain_nans);

typedef struct {
  place to, from;
  plane_kernel *kernel;
  plane whole;
  int64_t part_lines, part_length, line_parts, length_parts;
  int32_t rank; /* of the axes outside the plane */
  int64_t shape[FERRULE_MAX_RANK], to_strides[FERRULE_MAX_RANK], from_strides[FERRULE_MAX_RANK];
} move_job;

/* For views of one shape. Returns the number of tasks. */
int64_t move_prepare(move_job *job, const view *to, const view *from, plane_kernel *kernel);
job_kernel move_run;

/* ---- Maps ---- */

typedef enum {
  SLOT_DIRECT, /* read or written where it lies */
  SLOT_SPREAD, /* one value for each line, which is made a vector */
  SLOT_MOVED,  /* passes through scratch memory */
  SLOT_FOLDED
} slot_mode;

typedef struct {
  place at;
  ptrdiff_t line, step;
  slot_mode mode;
  int32_t dtype;
  plane_kernel *move;
  const int64_t *strides; /* of the outer axes */
} map_slot;

/* Where a slot's values of one tile are. `step` leads from vector to vector. */
typedef struct {
  char *start;
  ptrdiff_t line, step;
} lane;

typedef struct map_instruction map_instruction;
typedef void map_function(const map_instruction *instruction, const lane *lanes, ptrdiff_t lines,
                          ptrdiff_t length);

/* See chains.h. */
typedef struct {
  uint8_t length; /* of the chain if this is its first link; 0 if it is in none */
  uint16_t form;
  uint8_t others[2]; /* the slots of the operands that are not held */
  int8_t loaded;     /* the slot that it first loads into the registers, or -1 */
  bool stores, makes_nans_plain;
  bool may_repeat; /* of the first link: the chain overwrites nothing that it starts from */
} chain_link;

struct map_instruction {
  map_function *function;
  uint8_t target, a, b, c, code;
  chain_link link;
};

typedef struct {
  int32_t outputs, operands, slots, instruction_count;
  int32_t dtype, rank;
  bool has_lines_outermost; /* so that tiles follow memory */
  bool is_flat; /* a tile's lines adjoin in every slot, so all but folds take them as one */
  bool aligns;  /* the first tile of a line ends where the first output is aligned */
  int64_t outer_count;
  int64_t lines, length, tile_lines, tile_length, line_tiles, length_tiles;
  ptrdiff_t pitch, slot_bytes; /* in scratch memory */
  map_slot *operand;
  map_instruction *instructions;
  const int64_t *shape; /* of the outer axes */
} map_job;

/* Slots lie a little apart, so that they fall in different cache sets. */
enum { SLOT_GAP = 3 * 64 };

typedef struct {
  const view *to, *from;
  int32_t code;
  int64_t strips;
} reduce_job;

/* ---- Along the last axis of two views, for a group of lines at a time ---- */

/* The last axis but one counts the lines. */
typedef struct {
  int64_t count, group_size, groups;
  ptrdiff_t to_step, from_step;
} line_groups;

typedef struct {
  char *to;
  const char *from;
  int64_t outer, first, count;
} line_group;

static inline line_group find_line_group(const line_groups *lines, const view *to, const view *from,
                                         int64_t task) {
  const int64_t outer = task / lines->groups, first = task % lines->groups * lines->group_size;
  const int32_t rank = most_of(to->rank - 2, 0);
  return (line_group){address_of(to->at) + offset_within(outer, rank, to->shape, to->strides) +
                          first * lines->to_step,
                      address_of(from->at) + offset_within(outer, rank, to->shape, from->strides) +
                          first * lines->from_step,
                      outer, first, least_of(lines->group_size, lines->count - first)};
}

typedef struct {
  const view *to, *from;
  bool descends;
  int64_t first_rank;
  /* For lines side by side, which keep so many of their least elements in order. */
  line_groups lines;
  int64_t kept;
} sort_job;

typedef struct {
  const view *to, *from, *start;
  line_groups lines;
} running_job;

enum { RUNNING_LINES = 32 }; /* of one task */

/* ---- Products ---- */

typedef struct {
  const view *c, *a, *b, *addend;
  int32_t rank; /* of the batch axes */
  bool relu;
  int64_t m, n, k, row_blocks, column_blocks, block_columns;
  ptrdiff_t panel_stride, b_stride;
  ptrdiff_t b_step; /* between b's columns if those are not adjacent, and otherwise 0 */
  plane_kernel *copy;
} contract_job;

enum {
  CONTRACT_ROWS = 96 /* of one task */,
  MAX_DOT_COLUMNS = 5,
  LONE_COLUMNS = 8, /* vectors in a register tile of one row */
  RUN_TERMS = 512,
  PAIRED_RUN_BYTES = CONTRACT_ROWS * (2 * RUN_TERMS + 64) /* for a task's rows in bfloat16 */
};

/* An axis of a convolution, the batch among them. A tile's inputs are copied to a patch, in which
 * the axis is split into phases: so every tap reads one phase, at a shift, with stride 1. */
typedef struct {
  int64_t first, extent; /* the part of y that the job computes */
  int64_t taps, stride, dilation, padding;
  int64_t tile, tiles;
  int64_t phases, shift, reach; /* between the taps of one phase, and from its first to its last */
  ptrdiff_t pitch;              /* in the patch, in elements */
} conv_axis;

enum { CONV_AXES = 4 };

typedef struct conv_job {
  const view *y, *x, *weights, *finish, *slope;
  conv_axis axes[CONV_AXES];
  int64_t groups, channels, outputs, taps, phases; /* in one group */
  int64_t patch_channels;                          /* that a patch holds at a time */
  int64_t tiles, runs, run_outputs; /* a task is a tile, a group and a run of outputs */
  int64_t phase_bytes, sums_bytes;  /* of one channel, and of one output */
  int64_t patch_bytes;
  int32_t gapless_axes; /* so many last axes give each tap a phase, and so have no reach */
  bool relu, rescales, owns_gaps;
  bool rounds;          /* its factors, to pairs of bfloat16 from two channels */
  bool fetches_ahead;   /* x is too large to be in the second cache */
  bool fetches_result;  /* and so is y */
  bool fetches_weights; /* and so are the weights */
  bool by_rows;         /* each row of a tile is a line, not the whole tile */
  bool by_stacks;       /* and several rows at once share the inputs that they load */
  bool is_abreast; /* each lane has a group, and the counts above are of whole vectors of groups */
  bool is_direct;  /* a line lies in y as in the patch, so sums go straight there */
  bool reads_in_place;        /* x itself serves as the patch */
  map_instruction activation; /* any other than ReLU */
  plane_kernel *copy;
  double cell_cost;
  const struct conv_job *ends; /* for the last cells of each row, or NULL; its tasks follow */
} conv_job;

/* Beyond a patch, and beyond each output's sums, which whole register tiles may run over. */
enum { CONV_MARGIN = 6 * 64 };

/* ---- Kernels, for one instruction set and one element size ---- */

struct tensor_kernels {
  int32_t lanes;
  job_kernel *attention;
  /* By whether they convert from the other real kind, and whether they make NaNs plain. */
  plane_kernel *planes[2][2];
  plane_kernel *(*conversion_for)(int32_t to_dtype, int32_t from_dtype); /* or NULL */
  job_kernel *contract, *dots, *conv, *stacks, *abreast, *ranking, *forest;
  job_kernel *(*running_for)(int64_t code);    /* NULL if this size lacks the code */
  job_kernel *gaps;                            /* for CONTRACT_OF_GAPS */
  job_kernel *lone_row;                        /* for a product that is one task of one row */
  job_kernel *rounded_contract, *rounded_conv; /* NULL unless the CPU has bfloat16 */
};

struct map_kernels {
  int32_t reduce_length; /* of one task */
  int32_t chain_length;  /* the shortest line that chains take */
  /* The quickest for tiles of about so many elements. NULL if this size lacks the code. */
  map_function *(*function_for)(int64_t code, int64_t elements);
  job_kernel *map, *reduce;
  job_kernel *lone_map; /* for one tile, all of whose operands are direct */
};
