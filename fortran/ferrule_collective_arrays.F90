! The bodies of the collectives for plain arrays. macros.inc says why they are external.
#include "macros.inc"
#define TEMPLATE "collective_arrays.inc"
#include "each_element.inc"
