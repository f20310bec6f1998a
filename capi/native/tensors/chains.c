#include "chains.h"

#include "base/array.h"

typedef struct {
  int32_t function, operands; /* none if it cannot be a link */
} link_kind;

static link_kind kind_of_link(int32_t code) {
#define REAL_CASE(name, operands) \
  case MAP_##name:                \
    return (link_kind){LINK_##name, operands};
#define INTEGER_CASE(name, operands) \
  case CODE_INTEGER_##name:          \
    return (link_kind){LINK_INTEGER_##name, operands};
  switch (code) {
    CHAINED_REAL_MAPS(REAL_CASE)
    CHAINED_INTEGER_MAPS(INTEGER_CASE)
    default:
      return (link_kind){0, 0};
  }
}

static bool is_spread(const map_job *job, int32_t slot) {
  return slot < job->operands && job->operand[slot].mode == SLOT_SPREAD;
}

/* The operand that a link would load into the registers, or -1 if it can be no link. */
static int32_t first_to_load(const map_job *job, const map_instruction *own) {
  const int32_t slots[] = {own->a, own->b, own->c};
  for (int32_t i = 0; i < kind_of_link(own->code).operands; i++) {
    if (!is_spread(job, slots[i])) return slots[i];
  }
  return -1;
}

static bool reads(const map_instruction *instruction, int32_t slot) {
  return instruction->a == slot || instruction->b == slot || instruction->c == slot;
}

/* Whether any but the next link reads what instruction number `number` makes. */
static bool is_read_from_memory(const map_job *job, int32_t number) {
  const int32_t slot = job->instructions[number].target;
  for (int32_t i = number + 1; i < job->instruction_count; i++) {
    const map_instruction *later = &job->instructions[i];
    const bool is_next_link = i == number + 1 && first_to_load(job, later) >= 0;
    if (!is_next_link && reads(later, slot)) return true;
    if (later->target == slot) break;
  }
  return false;
}

static void link_up(map_job *job, int32_t number, int32_t held) {
  map_instruction *own = &job->instructions[number];
  const link_kind kind = kind_of_link(own->code);
  const int32_t slots[] = {own->a, own->b, own->c};
  int32_t where[] = {HELD, HELD, HELD};
  bool loads = true;
  for (int32_t i = 0; i < kind.operands; i++) loads &= slots[i] != held;
  if (loads) held = first_to_load(job, own);
  uint8_t others[2] = {0}, *other = others;
  for (int32_t i = 0; i < kind.operands; i++) {
    if (slots[i] != held) where[i] = is_spread(job, *other++ = slots[i]) ? SPREAD : STORED;
  }
  const bool is_output = own->target < job->outputs;
  own->link = (chain_link){.form = LINK_FORM(kind.function, where[0], where[1], where[2]),
                           .length = 1,
                           .others = {others[0], others[1]},
                           .loaded = loads ? held : -1,
                           .stores = is_output || is_read_from_memory(job, number),
                           .makes_nans_plain = is_output && dtype_is_real(job->dtype)};
}

static uint64_t bit_of(int32_t slot) { return UINT64_C(1) << slot; }

bool find_chains(map_job *job) {
  map_instruction *first = NULL;
  uint64_t given = 0, made = 0;
  if (job->instruction_count > MAX_LINKS) return false;
  for (int32_t i = 0; i < job->instruction_count; i++) {
    map_instruction *own = &job->instructions[i];
    if (first_to_load(job, own) < 0) {
      first = NULL;
      continue;
    }
    link_up(job, i, first ? own[-1].target : -1);
    if (!first) first = own, given = made = 0;
    given |= (bit_of(own->a) | bit_of(own->b) | bit_of(own->c)) & ~made;
    made |= bit_of(own->target);
    first->link.may_repeat = !(given & made);
    first->link.length = own - first + 1;
  }
  return first == job->instructions;
}
