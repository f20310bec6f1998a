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

/* A bit for each operand that is this slot. */
static int32_t reads_of(const map_instruction *instruction, int32_t slot) {
  return (instruction->a == slot) | (instruction->b == slot) << 1 | (instruction->c == slot) << 2;
}

/* Whether any but the next link reads what instruction number `number` makes. */
static bool is_read_from_memory(const map_job *job, int32_t number) {
  const int32_t slot = job->instructions[number].target;
  for (int32_t i = number + 1; i < job->instruction_count; i++) {
    const map_instruction *later = &job->instructions[i];
    const bool is_next_link = i == number + 1 && kind_of_link(later->code).operands;
    if (!is_next_link && reads_of(later, slot)) return true;
    if (later->target == slot) break;
  }
  return false;
}

static void link_up(map_job *job, int32_t number, int32_t held_slot) {
  map_instruction *own = &job->instructions[number];
  const link_kind kind = kind_of_link(own->code);
  const int32_t used = (1 << kind.operands) - 1, held = reads_of(own, held_slot) & used;
  const bool is_output = own->target < job->outputs;
  own->link =
      (chain_link){.form = LINK_FORM(kind.function, held ? held : reads_of(own, own->a) & used),
                   .length = 1,
                   .loads = !held,
                   .stores = is_output || is_read_from_memory(job, number),
                   .makes_nans_plain = is_output && dtype_is_real(job->dtype)};
}

bool find_chains(map_job *job) {
  bool is_in_registers = true;
  map_instruction *first = NULL;
  for (int32_t i = 0; i < job->instruction_count; i++) {
    map_instruction *own = &job->instructions[i];
    if (!kind_of_link(own->code).operands) {
      first = NULL, is_in_registers = false;
      continue;
    }
    link_up(job, i, first ? own[-1].target : -1);
    is_in_registers &= !own->link.stores || own->target < job->outputs;
    first = first ? first : own;
    first->link.length = own - first + 1;
  }
  return is_in_registers;
}
