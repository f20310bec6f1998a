!> Fails without `stat`, in the way that its argument names. It uses the model type alone.
program unchecked
  use, intrinsic :: iso_fortran_env, only: error_unit
  use ferrule, only: ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: net
  character(:), allocatable :: errmsg
  character(16) :: fault
  real :: y(1)

  call get_command_argument(1, fault)
  print "(a)", "before"
  if (fault == "forward") call net%forward([1.0], y)
  if (fault == "errmsg") call net%forward([1.0], y, errmsg=errmsg)
  if (fault == "print") print *, net%engine()
  if (fault == "write") write (error_unit, *) net%engine()
  print "(a)", "after"
end program unchecked
