!> Runs the model in its argument, which takes and returns one-entry dicts, through torch_api.
program cp2k_dense
  use, intrinsic :: iso_fortran_env, only: real32
  use torch_api, only: torch_dict_create, torch_dict_get, torch_dict_insert, torch_dict_type, &
    torch_model_forward, torch_model_freeze, torch_model_load, torch_model_type, &
    torch_tensor_data_ptr, torch_tensor_from_array, torch_tensor_type
  implicit none (type, external)
  type(torch_model_type) :: model
  type(torch_dict_type) :: inputs, outputs
  type(torch_tensor_type) :: tensor
  real(real32), allocatable :: x(:, :)
  real(real32), pointer :: y(:, :)
  character(1024) :: path
  integer :: step, i

  call get_command_argument(1, path)
  call torch_model_load(model, path)
  call torch_model_freeze(model)
  allocate (x(3, 5))
  call torch_tensor_from_array(tensor, x)
  call torch_dict_create(inputs)
  call torch_dict_insert(inputs, "features", tensor)
  call torch_dict_create(outputs)
  do step = 1, 2
    x(:, :) = reshape([(i - 7*step, i=1, 15)], shape(x))
    call torch_model_forward(model, inputs, outputs)
    call torch_dict_get(outputs, "tendency", tensor)
    call torch_tensor_data_ptr(tensor, y)
    print "(*(es17.8))", y
  end do
end program cp2k_dense
