! The `step` and `backward` of ferrule_trainer for one pair of kinds: their interfaces or bodies.
#undef ARRAY
#ifdef INTERFACE_ONLY
#define ARRAY(kind) real(kind), dimension(..)
#else
#define ARRAY(kind) ANY_RANK(real(kind))
#endif

!> One step with one input and one target. The arrays are borrowed for this call only.
recursive subroutine JOIN(ferrule_step_,PAIR)(self, x, truth, loss, stat, errmsg, mask)
#include "../ferrule/trainer_arrays_scope.inc"
  class(ferrule_trainer), intent(in) :: self
  ARRAY(X_KIND), intent(in), target :: x
  ARRAY(Y_KIND), intent(in), target :: truth
  real(real64), intent(inout), optional :: loss  !! Of the batch, before the step.
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout), optional :: errmsg
  ARRAY(Y_KIND), intent(in), target, optional :: mask  !! A factor for each element of `truth`.
#ifndef INTERFACE_ONLY
  type(c_array) :: arrays(3)
  integer(status_kind) :: status

  call DESCRIBE(x, JOIN(dtype_,X_KIND), arrays(1))
  call DESCRIBE(truth, JOIN(dtype_,Y_KIND), arrays(2))
  if (present(mask)) call DESCRIBE(mask, JOIN(dtype_,Y_KIND), arrays(3))
  call step_on_arrays(self, arrays(:merge(3, 2, present(mask))), loss, status)
  call report(status, stat)
  if (present(errmsg)) call explain(status, errmsg)
#endif
end subroutine

!> As `gradient` of the model, and adds the derivative by the parameters to the trainer's own.
recursive subroutine JOIN(ferrule_backward_,PAIR)(self, x, weights, gradient, stat, errmsg)
#include "../ferrule/trainer_arrays_scope.inc"
  class(ferrule_trainer), intent(in) :: self
  ARRAY(X_KIND), intent(in), target :: x
  ARRAY(Y_KIND), intent(in), target :: weights
  ARRAY(X_KIND), intent(inout), target :: gradient
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout), optional :: errmsg
#ifndef INTERFACE_ONLY
  type(c_array) :: arrays(3)
  integer(status_kind) :: status
  character(:), allocatable :: message

  call DESCRIBE(x, JOIN(dtype_,X_KIND), arrays(1))
  call DESCRIBE(weights, JOIN(dtype_,Y_KIND), arrays(2))
  call DESCRIBE(gradient, JOIN(dtype_,X_KIND), arrays(3))
  call backward_on_arrays(self, arrays, status, message)
  call report(status, stat, message)
  if (present(errmsg)) call explain(status, errmsg, message)
#endif
end subroutine
