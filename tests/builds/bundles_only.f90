!> Runs a bundle on several threads, and then asks for what needs Python.
program bundles_only
  use, intrinsic :: iso_fortran_env, only: real32
  use ferrule, only: ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: net
  character(:), allocatable :: message
  real(real32) :: x(3, 2), y(2, 2)
  integer :: column, stat

  x = reshape([1, 2, 3, 5, 1, 0], shape(x))
  call net%load("dense.fpef")
  !$omp parallel do num_threads(2)
  do column = 1, 2
    call net%forward(x(:, column), y(:, column))
  end do
  print "(a, *(1x, i0))", net%engine(), nint(y)
  call net%load("flip.pt", stat=stat, errmsg=message)
  print "(a)", message
end program bundles_only
