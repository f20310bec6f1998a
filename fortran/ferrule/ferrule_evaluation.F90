! The work of `evaluate`, apart from its pure callers, which gfortran would compare it with.

!> Shows the order of compilation to CMake, Meson and others that do not read included files.
module ferrule_evaluation
  use ferrule_models, only:
  implicit none (type, external)
  private
end module ferrule_evaluation

#include "../include/macros.inc"
#define TEMPLATE "../ferrule/model_evaluation.inc"
#include "../include/each_real_pair.inc"
