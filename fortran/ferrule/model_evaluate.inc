! `evaluate` for one pair of kinds: its interface, or its body. Only the interface says `pure`. The
! body changes nothing but its arguments, yet the C that it calls must not be declared so: a compiler
! would take a pure function for one that writes nothing at all.

!> `forward` on the native engine, for a model without state or noise. Anything else is an error.
#ifdef INTERFACE_ONLY
pure recursive subroutine JOIN(ferrule_evaluate_,PAIR)(self, x, y, stat, errmsg)
#include "../ferrule/model_arrays_scope.inc"
  real(X_KIND), intent(in), target :: x(..)
  real(Y_KIND), intent(inout), target :: y(..)
#else
recursive subroutine JOIN(ferrule_evaluate_,PAIR)(self, x, y, stat, errmsg)
#include "../ferrule/model_arrays_scope.inc"
  ANY_RANK(real(X_KIND)), intent(in), target :: x
  ANY_RANK(real(Y_KIND)), intent(inout), target :: y
#endif
  class(ferrule_model), intent(in) :: self
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout), optional :: errmsg
#ifndef INTERFACE_ONLY
  type(c_array) :: arrays(2)
  integer(status_kind) :: status
  character(:), allocatable :: message

  call DESCRIBE(x, JOIN(dtype_,X_KIND), arrays(1))
  call DESCRIBE(y, JOIN(dtype_,Y_KIND), arrays(2))
  status = ferrule_model_evaluate(self%handle, arrays(1), 1_c_int32_t, arrays(2), 1_c_int32_t)
  if (status /= status_ok) call explain_arrays(arrays, ["x", "y"], status, message)
  call report(status, stat, message)
  if (present(errmsg)) call explain(status, errmsg, message)
#endif
end subroutine
