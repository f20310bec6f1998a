!> Calls a model on positive and then on negative numbers, and prints its rows.
program both_ways
  use, intrinsic :: iso_fortran_env, only: real32
  use ferrule, only: ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: net
  real(real32) :: x(3, 4), y(3, 4)
  character(4096) :: path
  integer :: i

  call get_command_argument(1, path)
  call net%load(trim(path))
  x = reshape([(i/8.0_real32, i=1, 12)], [3, 4])
  do i = 1, -1, -2
    call net%forward(i*x, y)
    print "(3es17.8)", y
  end do
  call net%release()
end program both_ways
