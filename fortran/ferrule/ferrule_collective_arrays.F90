! The bodies of the collectives for plain arrays. macros.inc says why they are external.

!> Shows the order of compilation to CMake, Meson and others that do not read included files.
module ferrule_collective_arrays
  use ferrule_collectives, only:
  implicit none (type, external)
  private
end module ferrule_collective_arrays

#include "../include/macros.inc"
#define TEMPLATE "../ferrule/collective_arrays.inc"
#include "../include/each_element.inc"
