! Expands TEMPLATE for each rank of the integers and reals of 32 and 64 bits: ELEMENT(DTYPE).
#define ELEMENT integer
#define DTYPE int32
#include "../include/each_rank.inc"
#undef DTYPE
#define DTYPE int64
#include "../include/each_rank.inc"
#undef DTYPE
#undef ELEMENT
#define ELEMENT real
#define DTYPE real32
#include "../include/each_rank.inc"
#undef DTYPE
#define DTYPE real64
#include "../include/each_rank.inc"
#undef DTYPE
#undef ELEMENT
#undef TEMPLATE
