!> Runs the model that its argument names on two columns, and prints what it found.
program standalone
  use, intrinsic :: iso_fortran_env, only: real32
  use ferrule, only: ferrule_model, ferrule_read_metadata
  implicit none (type, external)
  type(ferrule_model) :: net
  character(1024) :: path
  character(:), allocatable :: units, message
  real(real32) :: x(3, 2), y(2, 2)
  integer :: stat

  call get_command_argument(1, path)
  call ferrule_read_metadata(path, "units", units)
  call net%load(path)
  call net%freeze()
  x = reshape([1, 2, 3, 5, 1, 0], shape(x))
  call net%forward(x, y)
  call net%metadata("units", units)
  print "(4(i0, 1x), a)", nint(y), units
  print "(a)", net%provenance()
  if (command_argument_count() > 1) then
    call net%forward(y, y, stat, message)
    print "(a)", message
  end if
end program standalone
