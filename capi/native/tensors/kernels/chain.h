/* Runs a chain on a block of vectors at a time, which stays in registers from link to link. */
#pragma once

#include "elementwise.h"
#include "tensors/chains.h"

enum { BLOCK = REGISTERS / 2, CHAIN_LENGTH = BLOCK * LANES, FETCH_DISTANCE = 2048 };

/* Where the block starts that has vector number `vector` of a line first. */
INLINE char *block_of(const lane *of, ptrdiff_t line, ptrdiff_t vector) {
  return of->start + line * of->line + vector * of->step;
}

/* Without fetching ahead, memory would be idle during the other links. */
INLINE void load_block(vec block[BLOCK], const lane *of, ptrdiff_t line, ptrdiff_t vector) {
  const char *from = block_of(of, line, vector);
  UNROLLED for (int i = 0; i < BLOCK; i++, from += of->step) {
    block[i] = load(from);
    if (i * VECTOR_BYTES % 64 == 0) __builtin_prefetch(from + FETCH_DISTANCE);
  }
}

INLINE void apply_link(elementwise *function, const int held, vec block[BLOCK],
                       const map_instruction *link, const lane *lanes, ptrdiff_t line,
                       ptrdiff_t vector) {
  const lane *a = &lanes[link->a], *b = &lanes[link->b], *c = &lanes[link->c];
  const char *x = block_of(a, line, vector), *y = block_of(b, line, vector),
             *z = block_of(c, line, vector);
  UNROLLED for (int i = 0; i < BLOCK; i++, x += a->step, y += b->step, z += c->step) {
    block[i] = function(held & 1 ? block[i] : load(x), held & 2 ? block[i] : load(y),
                        held & 4 ? block[i] : load(z));
  }
}

#define LINK_CASE(number, function, held)                         \
  case LINK_FORM(number, held):                                   \
    apply_link(function, held, block, link, lanes, line, vector); \
    break;
#define LINK_CASES_1(...) LINK_CASE(__VA_ARGS__, 1)
#define LINK_CASES_2(...) \
  LINK_CASES_1(__VA_ARGS__) LINK_CASE(__VA_ARGS__, 2) LINK_CASE(__VA_ARGS__, 3)
#define LINK_CASES_3(...)   \
  LINK_CASES_2(__VA_ARGS__) \
  LINK_CASE(__VA_ARGS__, 4) \
  LINK_CASE(__VA_ARGS__, 5) LINK_CASE(__VA_ARGS__, 6) LINK_CASE(__VA_ARGS__, 7)
#define REAL_LINK_CASES(name, operands) LINK_CASES_##operands(LINK_##name, map_##name)
#define INTEGER_LINK_CASES(name, operands) \
  LINK_CASES_##operands(LINK_INTEGER_##name, integer_##name)

INLINE void run_links(const map_instruction *link, const lane *lanes, ptrdiff_t line,
                      ptrdiff_t vector) {
  vec block[BLOCK] = {0};
  for (const map_instruction *end = link + link->link.length; link < end; link++) {
    if (link->link.loads) load_block(block, &lanes[link->a], line, vector);
    switch (link->link.form) {
      CHAINED_REAL_MAPS(REAL_LINK_CASES)
      IF_WIDE(CHAINED_INTEGER_MAPS(INTEGER_LINK_CASES))
    }
    if (!link->link.stores) continue;
    if (link->link.makes_nans_plain) {
      UNROLLED for (int i = 0; i < BLOCK; i++) block[i] = with_plain_nans(block[i]);
    }
    char *to = block_of(&lanes[link->target], line, vector);
    UNROLLED for (int i = 0; i < BLOCK; i++) store(to + i * VECTOR_BYTES, block[i]);
  }
}

/* What is left of each line after its whole blocks goes through the links' own functions. */
static __attribute__((noinline)) void run_chain(const map_job *job, const map_instruction *first,
                                                const lane *lanes, ptrdiff_t lines,
                                                ptrdiff_t length) {
  const ptrdiff_t vectors = (size_t)length / CHAIN_LENGTH * BLOCK, rest = length - vectors * LANES;
  for (ptrdiff_t line = 0; line < lines; line++) {
    for (ptrdiff_t vector = 0; vector < vectors; vector += BLOCK) {
      run_links(first, lanes, line, vector);
    }
  }
  if (!rest) return;
  lane ends[MAX_SLOTS];
  for (int32_t i = 0; i < job->slots; i++) {
    ends[i] = (lane){block_of(&lanes[i], 0, vectors), lanes[i].line, lanes[i].step};
  }
  for (const map_instruction *link = first; link < first + first->link.length; link++) {
    link->function(link, ends, lines, rest);
  }
}
