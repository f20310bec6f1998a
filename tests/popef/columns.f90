!> Prints the engine and the results of the model in its argument, for batches of many sizes.
program columns
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use ferrule, only: ferrule_model, ferrule_view
  implicit none (type, external)
  integer, parameter :: sizes(5) = [1, 7, 12, 25, 0]
  type(ferrule_model) :: net
  real(real64), target :: x(5, 25), y(2, 25)
  integer(int64), target :: largest(25)
  character(4096) :: path
  integer :: i, n

  x = reshape([(sin(real(i, real64)), i=1, size(x))], shape(x))
  call get_command_argument(1, path)
  call net%load(path)
  do i = 1, size(sizes)
    n = sizes(i)
    call net%forward([ferrule_view(x(1:5:2, :n))], &
      [ferrule_view(y(:, :n)), ferrule_view(largest(:n))])
    print *, y(:, :n), largest(:n)
  end do
  print *, net%engine()
  call net%release()
end program columns
