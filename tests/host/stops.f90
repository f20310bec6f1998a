!> Computes the logarithm of zeros with traps armed, and stops with a live model.
program stops
  use, intrinsic :: iso_fortran_env, only: real32
  use ferrule, only: ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: net
  real(real32) :: x(2, 2), y(2, 2)

  call net%load("guarded_log.pt", engine="torch")
  x = 0
  call net%forward(x, y)
  if (any(abs(y) > 0)) error stop 9
  if (command_argument_count() > 0) error stop 3
  stop
end program stops
