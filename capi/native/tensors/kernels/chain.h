/* Runs a chain on a block of vectors at a time, which stays in registers from link to link. */
#pragma once

#include "elementwise.h"
#include "tensors/chains.h"

enum { BLOCK = REGISTERS / 2, CHAIN_LENGTH = BLOCK * LANES, FETCH_DISTANCE = 2048 };

/* Memory that a move reads or writes. Only the bits of `moves` follow the block along its line. */
typedef struct {
  char *start;
  ptrdiff_t line, moves;
} chain_place;

/* A link, a load or a store. Each jumps straight to the code of the next. */
typedef struct {
  const void *code;
  chain_place places[2]; /* of the operands that are not held */
} chain_move;

enum { MOST_MOVES = 3 * MAX_LINKS + 1 };

INLINE char *block_at(const chain_place *place, ptrdiff_t offset) {
  return place->start + (offset & place->moves);
}

/* Without fetching ahead, memory would be idle during the other links. */
INLINE void load_block(vec block[BLOCK], const char *from) {
  UNROLLED for (int i = 0; i < BLOCK; i++) {
    block[i] = load(from + i * VECTOR_BYTES);
    if (i * VECTOR_BYTES % 64 == 0) __builtin_prefetch(from + i * VECTOR_BYTES + FETCH_DISTANCE);
  }
}

INLINE void apply_link(elementwise *function, const int a, const int b, const int c,
                       vec block[BLOCK], const chain_place *places, ptrdiff_t offset) {
#define PLACE(where, number) \
  (where == STORED ? block_at(&places[number], offset) : places[number].start)
#define OPERAND(where, from) \
  (where == HELD ? block[i] : load(from + (where == STORED) * i * VECTOR_BYTES))
  const char *x = PLACE(a, 0), *y = PLACE(b, a != HELD), *z = PLACE(c, a != HELD || b != HELD);
  UNROLLED for (int i = 0; i < BLOCK; i++) {
    block[i] = function(OPERAND(a, x), OPERAND(b, y), OPERAND(c, z));
  }
#undef OPERAND
#undef PLACE
}

/* Each form of a function of so many operands, at least one of which is held. */
/* clang-format off */
#define FORMS_1(X, n, f) X(n, f, HELD, HELD, HELD)
#define WITH_THIRD(X, n, f, c)                                                       \
  X(n, f, HELD, HELD, c) X(n, f, HELD, STORED, c) X(n, f, HELD, SPREAD, c)           \
  X(n, f, STORED, HELD, c) X(n, f, SPREAD, HELD, c)
#define FORMS_2(X, n, f) WITH_THIRD(X, n, f, HELD)
#define FORMS_3(X, n, f)                                                             \
  WITH_THIRD(X, n, f, HELD) WITH_THIRD(X, n, f, STORED) WITH_THIRD(X, n, f, SPREAD)  \
  X(n, f, STORED, STORED, HELD) X(n, f, STORED, SPREAD, HELD)                        \
  X(n, f, SPREAD, STORED, HELD) X(n, f, SPREAD, SPREAD, HELD)
#define REAL_FORMS(name, operands) FORMS_##operands(FORM, LINK_##name, map_##name)
#define INTEGER_FORMS(name, operands) FORMS_##operands(FORM, LINK_INTEGER_##name, integer_##name)
#define EACH_FORM CHAINED_REAL_MAPS(REAL_FORMS) IF_WIDE(CHAINED_INTEGER_MAPS(INTEGER_FORMS))
/* clang-format on */

enum { LOADS = LINK_FORM(LINK_KINDS, 0, 0, 0), STORES, STORES_RESULT, ENDS };

/* `codes` has the address of each form's code. Returns the last move. */
static chain_move *list_moves(chain_move *move, const void *const *codes, const map_job *job,
                              const map_instruction *first, const lane *lanes) {
  /* If no other instruction reads them, the temporary values of all blocks share one place. */
  const int32_t moving = first->link.length == job->instruction_count ? job->operands : job->slots;
#define PLACE(slot)                                                       \
  (slot < moving ? (chain_place){lanes[slot].start, lanes[slot].line, -1} \
                 : (chain_place){lanes[slot].start, 0, 0})
  for (const map_instruction *own = first; own < first + first->link.length; own++) {
    const chain_link link = own->link;
    if (link.loaded >= 0) *move++ = (chain_move){codes[LOADS], {PLACE(link.loaded)}};
    *move++ = (chain_move){codes[link.form], {PLACE(link.others[0]), PLACE(link.others[1])}};
    const void *storing = codes[link.makes_nans_plain ? STORES_RESULT : STORES];
    if (link.stores) *move++ = (chain_move){storing, {PLACE(own->target)}};
  }
#undef PLACE
  move->code = codes[ENDS];
  return move;
}

/* Takes the first `bytes` of each line. The last block may overlap the one before. */
static __attribute__((noinline)) void run_moves(const map_job *job, const map_instruction *first,
                                                const lane *lanes, ptrdiff_t lines,
                                                ptrdiff_t bytes) {
#define FORM(number, function, a, b, c) [LINK_FORM(number, a, b, c)] = &&function##_##a##_##b##_##c,
  static const void *const codes[] = {EACH_FORM[LOADS] = &&loads, [STORES] = &&stores,
                                      [STORES_RESULT] = &&stores_result, [ENDS] = &&ends};
#undef FORM
  chain_move moves[MOST_MOVES], *move = moves;
  const chain_move *const last = list_moves(moves, codes, job, first, lanes);
  vec block[BLOCK];
  const ptrdiff_t last_offset = bytes - BLOCK * VECTOR_BYTES;
  ptrdiff_t offset = 0;
loads:
  load_block(block, block_at(move->places, offset));
  goto * (++move)->code;
#define FORM(number, function, a, b, c)                                                    \
  function##_##a##_##b##_##c : apply_link(function, a, b, c, block, move->places, offset); \
  goto * (++move)->code;
  EACH_FORM
#undef FORM
stores_result:
  UNROLLED for (int i = 0; i < BLOCK; i++) block[i] = with_plain_nans(block[i]);
stores:;
  char *to = block_at(move->places, offset);
  UNROLLED for (int i = 0; i < BLOCK; i++) store(to + i * VECTOR_BYTES, block[i]);
  goto * (++move)->code;
ends:
  if (offset < last_offset) {
    offset = least_of(offset + BLOCK * VECTOR_BYTES, last_offset);
  } else {
    if (!--lines) return;
    for (offset = 0, move = moves; move < last; move++) {
      for (int k = 0; k < 2; k++) move->places[k].start += move->places[k].line;
    }
  }
  move = moves;
  goto loads;
}

/* What is left of a line after its whole blocks takes one more, or the links' own functions. */
INLINE void run_chain(const map_job *job, const map_instruction *first, const lane *lanes,
                      ptrdiff_t lines, ptrdiff_t length) {
  const ptrdiff_t vectors = (size_t)length / CHAIN_LENGTH * BLOCK, rest = length - vectors * LANES;
  const bool overlaps = vectors && rest > LANES && first->link.may_repeat;
  if (vectors && lines)
    run_moves(job, first, lanes, lines, (overlaps ? length : length - rest) * SIZE);
  if (!rest || overlaps) return;
  lane ends[MAX_SLOTS];
  for (int32_t i = 0; i < job->slots; i++) {
    ends[i] = (lane){lanes[i].start + vectors * lanes[i].step, lanes[i].line, lanes[i].step};
  }
  for (const map_instruction *link = first; link < first + first->link.length; link++) {
    link->function(link, ends, lines, rest);
  }
}
