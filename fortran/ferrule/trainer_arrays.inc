! The `step` of ferrule_trainer for one pair of kinds: its interface, or its body.

!> One step with one input and one target. The arrays are borrowed for this call only.
recursive subroutine JOIN(ferrule_step_,PAIR)(self, x, truth, loss, stat, errmsg)
#ifdef INTERFACE_ONLY
  import
  implicit none (type, external)
  real(X_KIND), intent(in), target :: x(..)
  real(Y_KIND), intent(in), target :: truth(..)
#else
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use ferrule_arrays, only: describe
  use ferrule_c
  use ferrule_descriptors, only: descriptor, read_descriptor
  use ferrule_errors, only: explain, report
  use ferrule_trainers, only: ferrule_trainer, step_on_pair
  implicit none (type, external)
  ANY_RANK(real(X_KIND)), intent(in), target :: x
  ANY_RANK(real(Y_KIND)), intent(in), target :: truth
#endif
  class(ferrule_trainer), intent(in) :: self
  real(real64), intent(inout), optional :: loss  !! Of the batch, before the step.
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout), optional :: errmsg
#ifndef INTERFACE_ONLY
  type(c_array) :: pair(2)
  integer(status_kind) :: status

  call DESCRIBE(x, JOIN(dtype_,X_KIND), pair(1))
  call DESCRIBE(truth, JOIN(dtype_,Y_KIND), pair(2))
  call step_on_pair(self, pair, loss, status)
  call report(status, stat)
  if (present(errmsg)) call explain(status, errmsg)
#endif
end subroutine
