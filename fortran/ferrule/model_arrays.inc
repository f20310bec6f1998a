! The procedures of ferrule_model that take plain arrays, for one pair of kinds: their interfaces,
! or their bodies.
#undef ARRAY
#ifdef INTERFACE_ONLY
#define ARRAY(kind) real(kind), dimension(..)
#else
#define ARRAY(kind) ANY_RANK(real(kind))
#endif

!> Runs a model with one input and one output. The arrays are borrowed for this call only.
recursive subroutine JOIN(ferrule_forward_,PAIR)(self, x, y, stat, errmsg)
#include "../ferrule/model_arrays_scope.inc"
  class(ferrule_model), intent(in) :: self
  ARRAY(X_KIND), intent(in), target :: x
  ARRAY(Y_KIND), intent(inout), target :: y
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout), optional :: errmsg
#ifndef INTERFACE_ONLY
  type(c_array) :: arrays(2)
  integer(status_kind) :: status
  character(:), allocatable :: message

  call DESCRIBE(x, JOIN(dtype_,X_KIND), arrays(1))
  call DESCRIBE(y, JOIN(dtype_,Y_KIND), arrays(2))
  status = ferrule_model_forward(self%handle, arrays(1), 1_c_int32_t, arrays(2), 1_c_int32_t)
  if (status == status_ok) then
    if (present(stat)) stat = 0
    return
  end if
  call explain_arrays(arrays, ["x", "y"], status, message)
  call report(status, stat, message)
  if (present(errmsg)) call explain(status, errmsg, message)
#endif
end subroutine

#include "../ferrule/model_derivative_arrays.inc"
#include "../ferrule/model_evaluate.inc"
