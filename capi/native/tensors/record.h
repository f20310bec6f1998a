/* The record of a tensor variant, which ferrule/_native/tensors/record.py writes.
 *
 * It lies in the plan's data section, as int64 words. A *size* is the number of a value: the
 * symbols come first and then the formulas, each of which uses only earlier values. A *text* is
 * where a string starts in the data section. Offsets and strides count elements.
 *
 *   record     stage_count, then each stage's length in words, then the stages
 *   stage      a stage_header, then its symbols, formulas, conditions, ports, buffers, regions,
 *              the view of each port, and its steps
 *   view       buffer (or -1 for a port that is not read), offset size, rank,
 *              a size for each extent, a size for each stride
 *   step       kind, dtype, need, operand count, parameter count, the operands' views,
 *              a size for each parameter
 *
 * Every stage but the last has one result, an int64 scalar, which later stages use as a symbol.
 */
#pragma once

#include <stdint.h>

/* A way to run the steps on a chunk at a time. A chunk of n rows takes n + margin of the symbol,
 * and each port has the symbol's extent less a fixed number. Rows are independent, and have no
 * margin. Bands are the lines of a grid, whose results need only the next lines of the inputs. */
typedef struct {
  int64_t symbol; /* or -1 if there is no such way */
  int64_t margin;
  int64_t least_rows; /* a size: so many make a chunk efficient */
  int64_t row_bytes;  /* a size: one row's scratch */
} stage_cut;

enum { CUT_ROWS, CUT_BANDS, CUT_COUNT };

typedef struct {
  int64_t symbols, formulas;
  int64_t early_formulas; /* those that ports, conditions and this header use */
  int64_t conditions;
  int64_t inputs, slots, results, updates; /* the ports, in this order */
  int64_t buffers, places, regions, steps;
  int64_t may_fail; /* whether values may make a step fail: see `failing` in program.h */
  stage_cut cuts[CUT_COUNT];
  int64_t cost; /* a size: the whole call's multiply-adds */
} stage_header;

/* The extent of a port's axis or, if `port` is -1, the result of stage number `axis`. */
typedef struct {
  int64_t port, axis;
} stage_symbol;

enum { FORMULA_NUMBER, FORMULA_ADD, FORMULA_MULTIPLY, FORMULA_DIVIDE, FORMULA_MAX };

/* The number `a`, or an operation on the sizes `a` and `b`. Division rounds down; by 0 it is 0. */
typedef struct {
  int64_t op, a, b;
} stage_formula;

enum { RELATION_ZERO, RELATION_NOT_ZERO, RELATION_NOT_NEGATIVE };

typedef struct {
  int64_t size, relation, text;
} stage_condition;

typedef struct {
  int64_t key; /* a text */
  int64_t dtype, rank;
  int64_t cut_axes[CUT_COUNT]; /* that run along each cut's symbol, or -1 */
  int64_t shape[15];
} stage_port;

enum { STORE_SCRATCH, STORE_FORM, STORE_WINDOW };

/* scratch: `count` elements at place number `where`. Buffers that share a place never live at once.
 * form:    `count` elements from byte `start` of form number `where`.
 * window:  into the earlier buffer `where`. In turn t of a scan it starts at
 *          `start + t % count * stride`.
 * `need` has a bit for each result that it serves; results from 63 on share the last. */
typedef struct {
  int64_t store, dtype, where, need;
  int64_t count, start, stride; /* sizes */
} stage_buffer;

/* The record of a rows step, in the data section. */
typedef struct {
  int64_t offset, bytes;
} stage_region;

/* Operands are listed with those that are written first. Truth values are 1 and 0 of any dtype.
 *
 * move      to, from; converts between dtypes.
 * iota      to (rank 1). Parameters: its first value, and perhaps what each row before a chunk
 *           adds to that.
 * map       outputs, inputs; all of one shape, but for folded outputs.
 *           Parameters: the count of outputs, that of temporaries, and instructions of five:
 *           code, target, a, b, c. Slots number the operands and then the temporaries.
 *           A fold combines each STRIP_BYTES of the last axis into one element of its target.
 * reduce    to [..., length], from [..., depth, length]. Parameter: the code that combines.
 * contract  c [..., m, n], a [..., m, k], b, and perhaps an addend like c: c = a b + addend.
 *           b is [..., k, n] with any strides, or [..., panels, k, PANEL_BYTES of n].
 *           Parameter: CONTRACT_ flags.
 * conv      y [batch, outputs, *grid], x [batch, channels, *grid], weights, finish, slope; in 3-D.
 *           The weights are [groups, panels, terms, CONV_PANEL outputs]. The finish is alike, with
 *           three rows: a bias, and a factor and an addend that may follow ReLU.
 *           Parameters: the activation's code, CONV_ flags, and then for each axis its taps,
 *           stride, dilation and the padding before it.
 * gather    to, from, index. Parameters: the axis, and the text of failure, which is empty if
 *           no index can be out of range.
 * scatter   to, from, index. Parameters: the same, and the code that combines.
 * sort      to, from; along the last axis. Parameters: whether it descends, and the rank at
 *           which `to` starts. That may be shorter than `from`.
 * check     a scalar that must not be 0. Parameter: the text of failure.
 * scan      perhaps a scalar. Parameters: turns, the truth that the scalar must have before each
 *           turn, the count of following steps that are its body, its first window, and the count
 *           of windows.
 * rows      inputs and then results, each of rank 1. Parameters: the region, the count of
 *           inputs, the text of failure, and the region's sizes.
 * forest    to [rows, width], x [rows, features], nodes [count, 2], leaves [count, width].
 *           Parameters: the count of trees, the text of failure.
 * running   to [..., length], from [..., length], start [...] of 64 bits: the total so far along
 *           the last axis. Parameter: the code of add, mul, maximum or minimum.
 * exchange  real64 rows [count, width], twice. Parameters: the way, the count of the rank's own
 *           rows, and its number among the exchanges. See halo.h.
 * attention to [..., n, width], query [..., n, depth], key [..., m, depth], value [..., m, width],
 *           and terms [..., n, m]. Parameters: ATTENTION_ flags, and instructions of four that
 *           change the scores before their softmax: code, a, b, c. Slot 0 has the scores.
 * factor    results, from [..., m, n]. Parameter: a FACTOR_ kind of matrices/matrices.h. Cholesky:
 *           the upper factor. LU: both triangles, the pivots [..., 1, n], the determinant and its
 *           logarithm [..., 1, 1]. Eigen, of the lower triangle: the values [..., 1, n], and the
 *           vectors as rows. SVD, for m >= n: the values, and the left and right vectors as rows.
 *           A result that is not wanted has no rows.
 * solve     to [..., n, k], triangles [..., n, n], sides [..., n, k], and perhaps the pivots.
 *           Parameter: SOLVE_ flags.
 * fourier   the real and imaginary parts of to and of from, along their last axis, and the roots of
 *           unity [length, 2]. Parameter: a FOURIER_ form of fields/fields.h. The half spectrum of
 *           reals has length / 2 + 1 modes, and real results have no imaginary elements.
 * sample    values [..., channels, points], field [..., channels, *grid], the polynomials of the
 *           weights [axes, taps, taps], and places [..., points] for each axis. Parameter:
 * OUTSIDE_. deposit   the same with the field first. It is the adjoint.
 */
enum {
  TENSOR_MOVE,
  TENSOR_IOTA,
  TENSOR_MAP,
  TENSOR_REDUCE,
  TENSOR_CONTRACT,
  TENSOR_CONV,
  TENSOR_GATHER,
  TENSOR_SCATTER,
  TENSOR_SORT,
  TENSOR_CHECK,
  TENSOR_SCAN,
  TENSOR_ROWS,
  TENSOR_FOREST,
  TENSOR_RUNNING,
  TENSOR_EXCHANGE,
  TENSOR_ATTENTION,
  TENSOR_FACTOR,
  TENSOR_SOLVE,
  TENSOR_FOURIER,
  TENSOR_SAMPLE,
  TENSOR_DEPOSIT,
  TENSOR_KINDS
};

enum {
  CONTRACT_RELU = 1,    /* follows the sum */
  CONTRACT_AS_DOTS = 2, /* b is [..., n, k] with few columns, and a is adjacent along k */
  CONTRACT_ROUNDS = 4,  /* it may round to bfloat16: a last operand is b in pairs, as int64 */
  CONTRACT_OF_GAPS = 8  /* a term is (a - b)^2, and no product */
};

enum {
  CONV_RESCALES = 1,  /* the factor and the addend apply */
  CONV_OWNS_GAPS = 2, /* what lies between the rows of y may be overwritten */
  CONV_ROUNDS = 4     /* it may round to bfloat16: a last operand is the weights in pairs */
};

enum {
  ATTENTION_CAUSAL = 1,     /* query i looks at the keys up to i */
  ATTENTION_ALLOWS_NONE = 2 /* one whose scores are all -inf gets zeros, not NaN */
};

enum { STRIP_BYTES = 4096, CONV_PANEL = 8, MAX_SLOTS = 64 };

/* clang-format off */
#define INTEGER_MAPS(X)                                                                          \
  X(add) X(sub) X(mul) X(maximum) X(minimum) X(less) X(less_equal) X(equal) X(not_equal)         \
  X(where) X(neg) X(abs) X(fmod) X(floor_divide) X(bit_and) X(bit_or) X(bit_xor) X(mix) \
  X(shift_left) X(shift_right)
/* Common pairs of operations on reals, with the bits that they have apart. */
#define PAIRED_MAPS(X) X(sigmoid_of_sum) X(tanh_of_sum) X(exp_of_difference) X(twice_less)
/* clang-format on */

/* Codes below CODE_COPY are the MAP_ codes of the plan, on reals. */
#define INTEGER_CODE(name) CODE_INTEGER_##name,
#define PAIRED_CODE(name) MAP_##name,
enum {
  CODE_COPY = 96,
  MAP_copy = CODE_COPY,
  INTEGER_MAPS(INTEGER_CODE) PAIRED_MAPS(PAIRED_CODE) CODE_END,
  CODE_FOLD = 128 /* added to the code of add, mul, maximum or minimum */
};
#undef INTEGER_CODE
#undef PAIRED_CODE
