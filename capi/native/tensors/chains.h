/* Chains: runs of a map's cheap instructions, which hand their values on in registers.
 *
 * Alone, each such instruction would take as long as storing its values does. */
#pragma once

#include "format.h"
#include "jobs.h"

/* Each function, and how many operands it has. */
/* clang-format off */
#define CHAINED_REAL_MAPS(X)                                                                      \
  X(add, 2) X(sub, 2) X(mul, 2) X(div, 2) X(maximum, 2) X(minimum, 2) X(less, 2) X(less_equal, 2) \
  X(equal, 2) X(not_equal, 2) X(multiply_add, 3) X(where, 3) X(neg, 1) X(abs, 1) X(sqrt, 1)       \
  X(floor, 1) X(round, 1) X(relu, 1) X(leaky_relu, 2) X(twice_less, 3) X(copy, 1)
#define CHAINED_INTEGER_MAPS(X)                                                                   \
  X(add, 2) X(sub, 2) X(mul, 2) X(maximum, 2) X(minimum, 2) X(less, 2) X(less_equal, 2)           \
  X(equal, 2) X(not_equal, 2) X(where, 3) X(bit_and, 2) X(bit_or, 2) X(bit_xor, 2)
/* clang-format on */

#define REAL_LINK(name, operands) LINK_##name,
#define INTEGER_LINK(name, operands) LINK_INTEGER_##name,
enum { CHAINED_REAL_MAPS(REAL_LINK) CHAINED_INTEGER_MAPS(INTEGER_LINK) LINK_KINDS };
#undef REAL_LINK
#undef INTEGER_LINK

/* Where a link finds an operand: in the registers, in memory, or as one vector for all. One that
 * the function does not take counts as held. */
enum { HELD, STORED, SPREAD, WHEREABOUTS };

#define LINK_FORM(function, a, b, c) \
  ((((function) * WHEREABOUTS + (a)) * WHEREABOUTS + (b)) * WHEREABOUTS + (c))

enum { MAX_LINKS = 64 }; /* of one map */

/* Sets the links of the job's instructions. True if they are all one chain. */
bool find_chains(map_job *job);
