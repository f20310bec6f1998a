!> Prints two draws, either from the start with a seed, or from the state that the start saved.
program seeded
  use, intrinsic :: iso_fortran_env, only: int64, real32
  use ferrule, only: ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: net
  character(4096) :: path, phase
  character(:), allocatable :: message
  real(real32) :: x(4), y(4)
  integer :: step, stat

  call get_command_argument(1, path)
  call get_command_argument(2, phase)
  call net%load(path, seed=7.0_real32, stat=stat, errmsg=message)
  if (stat == 0) error stop "a real seed was taken"
  if (index(message, "not an integer") == 0) error stop message
  if (phase == "start") then
    call net%load(path, seed=7)
  else
    call net%load(path, seed=2_int64**40)
    call net%info("seed", message)
    if (message /= "1099511627776") error stop "a long seed was cut"
    call net%restore_state("state")
  end if
  x = 0
  do step = 1, 2
    call net%forward(x, y)
    print "(4es17.8)", y
  end do
  call net%save_state("state")
  call net%release()
end program seeded
