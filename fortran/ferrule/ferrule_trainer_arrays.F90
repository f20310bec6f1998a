! The bodies of ferrule_trainer's `step` for plain arrays. macros.inc says why they are external.

!> Shows the order of compilation to CMake, Meson and others that do not read included files.
module ferrule_trainer_arrays
  use ferrule_trainers, only:
  implicit none (type, external)
  private
end module ferrule_trainer_arrays

#include "../include/macros.inc"
#define TEMPLATE "../ferrule/trainer_arrays.inc"
#include "../include/each_real_pair.inc"
