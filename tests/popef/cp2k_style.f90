!> Calls a Graphcore file through torch_api, twice, as the first release must free the IPU.
program cp2k_style
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use torch_api, only: torch_dict_create, torch_dict_get, torch_dict_insert, torch_dict_release, &
    torch_dict_type, torch_model_forward, torch_model_freeze, torch_model_load, &
    torch_model_release, torch_model_type, torch_tensor_data_ptr, torch_tensor_from_array, &
    torch_tensor_release, torch_tensor_type
  implicit none (type, external)
  type(torch_model_type) :: model
  type(torch_dict_type) :: inputs, outputs
  type(torch_tensor_type) :: input, output
  real(real64), allocatable :: x(:, :)
  real(real32), pointer :: y(:, :)
  character(4096) :: path
  integer :: i

  x = reshape([(real(i, real64), i=1, 15)], [3, 5])
  call get_command_argument(1, path)
  do i = 1, 2
    call torch_model_load(model, path)
    call torch_model_freeze(model)
    call torch_dict_create(inputs)
    call torch_dict_create(outputs)
    call torch_tensor_from_array(input, x)
    call torch_dict_insert(inputs, "input", input)
    call torch_model_forward(model, inputs, outputs)
    call torch_dict_get(outputs, "Op:0/0", output)
    nullify (y)
    call torch_tensor_data_ptr(output, y)
    print *, y
    call torch_tensor_release(output)
    call torch_tensor_release(input)
    call torch_dict_release(outputs)
    call torch_dict_release(inputs)
    call torch_model_release(model)
  end do
end program cp2k_style
