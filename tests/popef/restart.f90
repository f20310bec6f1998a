!> Drives a model that sums its inputs. The second argument, if any, is a file for its state.
program restart
  use, intrinsic :: iso_fortran_env, only: real32
  use ferrule, only: ferrule_ipu_count, ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: net
  real(real32) :: x(3, 2), y(3, 2), wrong(2, 2)
  character(4096) :: path, state
  integer :: stat

  x = 1
  call get_command_argument(1, path)
  call get_command_argument(2, state)
  call net%load(path)
  call net%forward(x, wrong, stat=stat)
  call step(1)
  call net%forward(x, wrong, stat=stat)
  if (stat == 0) error stop "a wrong output was taken"
  call step(2)
  if (state /= "") then
    call net%save_state(state)
    call step(3)
    call net%load(path)
    call net%restore_state(state)
    call step(3)
  end if
  call net%reset_state()
  call step(1)
  call net%release()
  print *, ferrule_ipu_count()

contains

  subroutine step(expected)
    integer, intent(in) :: expected

    call net%forward(x, y)
    if (any(nint(y) /= expected)) error stop "the state is wrong"
  end subroutine step

end program restart
