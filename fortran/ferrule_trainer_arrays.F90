! The bodies of ferrule_trainer's `step` for plain arrays. macros.inc says why they are external.
#include "macros.inc"
#define TEMPLATE "trainer_arrays.inc"
#include "each_real_pair.inc"
