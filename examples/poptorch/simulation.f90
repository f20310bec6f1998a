!> Swings 37 pendulums with the surrogate from train.py, whose program takes 32 at a time.
!> It prints the last step: each pendulum's angle and velocity, and their rates of change.
program simulation
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use torch_api, only: torch_dict_create, torch_dict_get, torch_dict_insert, torch_dict_release, &
    torch_dict_type, torch_model_forward, torch_model_load, torch_model_release, &
    torch_model_type, torch_tensor_data_ptr, torch_tensor_from_array, torch_tensor_release, &
    torch_tensor_type
  implicit none (type, external)
  integer, parameter :: pendulums = 37, steps = 100
  real(real64), parameter :: dt = 0.02_real64
  type(torch_model_type) :: model
  real(real64), allocatable :: state(:, :)
  real(real64) :: rate(2, pendulums)
  character(4096) :: path
  integer :: i

  call get_command_argument(1, path)
  call torch_model_load(model, trim(path))
  allocate (state(2, pendulums), source=0.0_real64)
  state(1, :) = [(1.5_real64*i/pendulums, i=1, pendulums)]
  rate = 0
  do i = 1, steps
    state = state + dt*rate
    call predict()
  end do
  print "(4es17.8)", (state(:, i), rate(:, i), i=1, pendulums)
  call torch_model_release(model)

contains

  subroutine predict()
    type(torch_dict_type) :: inputs, outputs
    type(torch_tensor_type) :: input, output
    real(real32), pointer :: values(:, :)  ! An IPU has no real64.

    call torch_dict_create(inputs)
    call torch_dict_create(outputs)
    call torch_tensor_from_array(input, state)
    call torch_dict_insert(inputs, "state", input)
    call torch_model_forward(model, inputs, outputs)
    call torch_dict_get(outputs, "output", output)
    nullify (values)
    call torch_tensor_data_ptr(output, values)
    rate = values
    call torch_tensor_release(output)
    call torch_tensor_release(input)
    call torch_dict_release(outputs)
    call torch_dict_release(inputs)
  end subroutine predict
end program simulation
