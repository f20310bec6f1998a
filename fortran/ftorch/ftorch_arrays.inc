! Expands ftorch_array.inc for every kind and rank.
#define TEMPLATE "../ftorch/ftorch_array.inc"
#define ELEMENT integer
#define DTYPE int8
#include "../include/each_rank.inc"
#undef DTYPE
#define DTYPE int16
#include "../include/each_rank.inc"
#undef DTYPE
#undef ELEMENT
#include "../include/each_wide_kind.inc"
