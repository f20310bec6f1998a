! `evaluate` for one pair of kinds: its interface, or its body.

!> `forward` on the native engine, for a model without state or noise. Anything else is an error.
pure recursive subroutine JOIN(ferrule_evaluate_,PAIR)(self, x, y, stat, errmsg)
#include "../ferrule/model_arrays_scope.inc"
  class(ferrule_model), intent(in) :: self
  ARRAY(X_KIND), intent(in), target :: x
  ARRAY(Y_KIND), intent(inout), target :: y
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout), optional :: errmsg
#ifndef INTERFACE_ONLY
  character(:), allocatable :: message  ! gfortran loses the length of an errmsg that is passed on
  interface
    ! Its body, in model_evaluation.inc, does not say `pure`.
    pure recursive subroutine JOIN(ferrule_evaluation_,PAIR)(self, x, y, stat, errmsg)
      import
      implicit none (type, external)
      class(ferrule_model), intent(in) :: self
      ARRAY(X_KIND), intent(in), target :: x
      ARRAY(Y_KIND), intent(inout), target :: y
      integer, intent(out), optional :: stat
      character(:), allocatable, intent(inout) :: errmsg
    end subroutine
  end interface

  call JOIN(ferrule_evaluation_,PAIR)(self, x, y, stat, message)
  if (present(errmsg) .and. allocated(message)) errmsg = message
#endif
end subroutine
