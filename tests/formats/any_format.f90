!> Runs every model that is named on the command line in the same way.
program any_format
  use, intrinsic :: iso_fortran_env, only: real64
  use ferrule, only: ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: net
  character(1024) :: path
  character(:), allocatable :: message
  real(real64) :: x(3, 10), y(2, 5)
  integer :: argument, index, stat

  x = reshape([(sin(real(index, real64)), index = 1, size(x))], shape(x))
  do argument = 1, command_argument_count()
    call get_command_argument(argument, path)
    call net%load(path)
    y = -7
    call net%forward(x(:, ::2), y, stat, message)
    if (stat == 0) then
      print "(a, *(1x, es15.8))", net%engine(), y
    else
      print "(a, 1x, i0, 1x, a)", "failed", count(y > -7.5 .and. y < -6.5), message
    end if
  end do
  call net%release()
end program any_format
