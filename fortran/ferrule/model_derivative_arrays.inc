! The part of model_arrays.inc for derivatives. In each, `y` takes the result of the same pass.

!> The derivative of sum(weights * y) with respect to x, for a model with one input and one output.
recursive subroutine JOIN(ferrule_gradient_,PAIR)(self, x, weights, gradient, stat, errmsg, y)
#include "../ferrule/model_arrays_scope.inc"
  class(ferrule_model), intent(in) :: self
  ARRAY(X_KIND), intent(in), target :: x
  ARRAY(Y_KIND), intent(in), target :: weights
  ARRAY(X_KIND), intent(inout), target :: gradient
  ARRAY(Y_KIND), intent(inout), target, optional :: y
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout), optional :: errmsg
#ifndef INTERFACE_ONLY
  character(*), parameter :: names(4) = [character(8) :: "x", "weights", "gradient", "y"]
  integer(c_int32_t), parameter :: one = 1
  type(c_array) :: arrays(4)
  integer(c_int32_t) :: outputs
  integer(status_kind) :: status
  character(:), allocatable :: message

  call DESCRIBE(x, JOIN(dtype_,X_KIND), arrays(1))
  call DESCRIBE(weights, JOIN(dtype_,Y_KIND), arrays(2))
  call DESCRIBE(gradient, JOIN(dtype_,X_KIND), arrays(3))
  outputs = merge(one, 0_c_int32_t, present(y))
  if (present(y)) call DESCRIBE(y, JOIN(dtype_,Y_KIND), arrays(4))
  status = ferrule_model_gradient_with_outputs(self%handle, arrays(1), one, arrays(2), one, &
    arrays(3), one, arrays(4), outputs)
  if (status == status_ok) then
    if (present(stat)) stat = 0
    return
  end if
  call explain_arrays(arrays(:3 + outputs), names, status, message)
  call report(status, stat, message)
  if (present(errmsg)) call explain(status, errmsg, message)
#endif
end subroutine

!> How y changes as x moves along dx.
recursive subroutine JOIN(ferrule_tangent_,PAIR)(self, x, dx, dy, y, stat, errmsg)
#include "../ferrule/model_arrays_scope.inc"
  class(ferrule_model), intent(in) :: self
  ARRAY(X_KIND), intent(in), target :: x
  ARRAY(X_KIND), intent(in), target :: dx
  ARRAY(Y_KIND), intent(inout), target :: dy
  ARRAY(Y_KIND), intent(inout), target, optional :: y
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout), optional :: errmsg
#ifndef INTERFACE_ONLY
  character(*), parameter :: names(4) = [character(2) :: "x", "dx", "dy", "y"]
  integer(c_int32_t), parameter :: one = 1
  type(c_array) :: arrays(4)
  integer(c_int32_t) :: outputs
  integer(status_kind) :: status
  character(:), allocatable :: message

  call DESCRIBE(x, JOIN(dtype_,X_KIND), arrays(1))
  call DESCRIBE(dx, JOIN(dtype_,X_KIND), arrays(2))
  call DESCRIBE(dy, JOIN(dtype_,Y_KIND), arrays(3))
  outputs = merge(one, 0_c_int32_t, present(y))
  if (present(y)) call DESCRIBE(y, JOIN(dtype_,Y_KIND), arrays(4))
  status = ferrule_model_tangent_with_outputs(self%handle, arrays(1), one, arrays(2), one, &
    arrays(3), one, arrays(4), outputs)
  if (status == status_ok) then
    if (present(stat)) stat = 0
    return
  end if
  call explain_arrays(arrays(:3 + outputs), names, status, message)
  call report(status, stat, message)
  if (present(errmsg)) call explain(status, errmsg, message)
#endif
end subroutine

!> jacobian(i, j, row) is the derivative of y(i, row) by x(j, row).
recursive subroutine JOIN(ferrule_jacobian_,PAIR)(self, x, jacobian, y, stat, errmsg)
#include "../ferrule/model_arrays_scope.inc"
  class(ferrule_model), intent(in) :: self
  ARRAY(X_KIND), intent(in), target :: x
  ARRAY(Y_KIND), intent(inout), target :: jacobian
  ARRAY(Y_KIND), intent(inout), target, optional :: y
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout), optional :: errmsg
#ifndef INTERFACE_ONLY
  character(*), parameter :: names(3) = [character(8) :: "x", "jacobian", "y"]
  integer(c_int32_t), parameter :: one = 1
  type(c_array) :: arrays(3)
  integer(c_int32_t) :: outputs
  integer(status_kind) :: status
  character(:), allocatable :: message

  call DESCRIBE(x, JOIN(dtype_,X_KIND), arrays(1))
  call DESCRIBE(jacobian, JOIN(dtype_,Y_KIND), arrays(2))
  outputs = merge(one, 0_c_int32_t, present(y))
  if (present(y)) call DESCRIBE(y, JOIN(dtype_,Y_KIND), arrays(3))
  status = ferrule_model_jacobian_with_outputs(self%handle, arrays(1), one, arrays(2), one, &
    arrays(3), outputs)
  if (status == status_ok) then
    if (present(stat)) stat = 0
    return
  end if
  call explain_arrays(arrays(:2 + outputs), names, status, message)
  call report(status, stat, message)
  if (present(errmsg)) call explain(status, errmsg, message)
#endif
end subroutine
