! Expands ftorch_array.inc for every kind and rank.
#define TEMPLATE "ftorch_array.inc"
#define ELEMENT integer
#define DTYPE int8
#include "each_rank.inc"
#undef DTYPE
#define DTYPE int16
#include "each_rank.inc"
#undef DTYPE
#undef ELEMENT
#include "each_wide_kind.inc"
