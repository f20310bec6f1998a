! The bodies of ferrule_model's procedures for plain arrays. macros.inc says why they are external.
#include "macros.inc"
#define TEMPLATE "model_arrays.inc"
#include "each_real_pair.inc"
