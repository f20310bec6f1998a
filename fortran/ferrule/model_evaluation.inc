! The work of `evaluate`, for one pair of kinds. It changes nothing but its arguments, yet the C that
! it calls must not be declared pure: a compiler would take that for a function that writes nothing.
recursive subroutine JOIN(ferrule_evaluation_,PAIR)(self, x, y, stat, errmsg)
#include "../ferrule/model_arrays_scope.inc"
  class(ferrule_model), intent(in) :: self
  ANY_RANK(real(X_KIND)), intent(in), target :: x
  ANY_RANK(real(Y_KIND)), intent(inout), target :: y
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout) :: errmsg
  type(c_array) :: arrays(2)
  integer(status_kind) :: status
  character(:), allocatable :: message

  call DESCRIBE(x, JOIN(dtype_,X_KIND), arrays(1))
  call DESCRIBE(y, JOIN(dtype_,Y_KIND), arrays(2))
  status = ferrule_model_evaluate(self%handle, arrays(1), 1_c_int32_t, arrays(2), 1_c_int32_t)
  if (status /= status_ok) call explain_arrays(arrays, ["x", "y"], status, message)
  call report(status, stat, message)
  call explain(status, errmsg, message)
end subroutine
