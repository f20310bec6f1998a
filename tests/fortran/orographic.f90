!> orographic BUNDLE INPUTS OUTPUTS: ECMWF's orographic drag, for the 8 columns in a raw file.
program orographic
  use, intrinsic :: iso_fortran_env, only: real32
  use ferrule, only: ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: net
  real(real32) :: columns(191, 8), drag(126, 8)
  character(1024) :: paths(3)
  integer :: i, unit

  do i = 1, 3
    call get_command_argument(i, paths(i))
  end do
  open (newunit=unit, file=paths(2), access="stream", action="read")
  read (unit) columns
  close (unit)
  call net%load(paths(1), engine="native")
  call net%forward(columns, drag)
  open (newunit=unit, file=paths(3), access="stream", action="write")
  write (unit) drag
  close (unit)
end program orographic
