! The bodies of ferrule_model's procedures for plain arrays. macros.inc says why they are external.

!> Shows the order of compilation to CMake, Meson and others that do not read included files.
module ferrule_model_arrays
  use ferrule_models, only:
  implicit none (type, external)
  private
end module ferrule_model_arrays

#include "../include/macros.inc"
#define TEMPLATE "../ferrule/model_arrays.inc"
#include "../include/each_real_pair.inc"
