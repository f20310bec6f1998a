/* The nearest value of a 16-bit kind, as a real. Halves go to the even neighbour. */
#pragma once

#include "functions.h"

/* For a kind of that many fraction bits, whose normal numbers lie within these bounds. */
INLINE vec nearest_of_kind(vec x, int fraction_bits, real least, real most) {
  const int dropped = FRACTION_BITS - fraction_bits;
  const real_bits unit = (real_bits)1 << dropped;
  const vec size = magnitude(x);
  const bits raised = (bits)size + (unit / 2 - 1) + ((bits)size >> dropped & 1);
  const vec normal = (vec)(raised & ~(unit - 1));
  /* Beside this, a real's last place is that of the kind's subnormal numbers. */
  const real rounder = least * (real)unit;
  const vec nearest = choose(size >= least, normal, (size + rounder) - rounder);
  return with_sign_of(x, choose(nearest > most, splat(INFINITY), nearest));
}

INLINE vec nearest_float16(vec x) { return nearest_of_kind(x, 10, 0x1p-14, 0x1.ffcp15); }
INLINE vec nearest_bfloat16(vec x) { return nearest_of_kind(x, 7, 0x1p-126, 0x1.fep127); }
