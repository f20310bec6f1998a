/* Compiled for each instruction set and real kind, as TABLE_NAME. */
#include "functions.h"
#include "kernels.h"

static int line_overflows(const char *data, ptrdiff_t count, ptrdiff_t stride) {
  /* The least value that rounds to infinity in real32. */
  const real least = BY_KIND(INFINITY, 0x1.ffffffp127);
  bits found = {0};
  ptrdiff_t i = 0;
  if (stride == SIZE) {
    for (; i + LANES <= count; i += LANES) {
      vec size = magnitude(load(data + i * SIZE));
      found |= (bits)(size >= least) & (bits)(size < (real)INFINITY);
    }
  }
  for (; i < count; i++) {
    double size = fabs(load_real(data + i * stride));
    if (size >= least && size < INFINITY) return 1;
  }
  return any(found);
}

const kernels TABLE_NAME = {.lanes = LANES, .overflows = line_overflows};
