!> Runs net.pt2, which ../make_model.py writes, on two columns.
program host
  use, intrinsic :: iso_fortran_env, only: real32
  use ferrule, only: ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: net
  real(real32) :: x(3, 2), y(2, 2)
  integer :: stat

  x = reshape([1, 2, 3, 4, 5, 6], shape(x))
  call net%load("net.pt2")
  call net%forward(x, y, stat)
  if (stat /= 0) error stop "net.pt2 must map 3 features to 2"
  print "(2f12.6)", y
  call net%release()
end program host
