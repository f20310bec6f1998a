!> Takes roots in place until a value is negative, and then passes one that real32 cannot hold.
program blows_up
  use, intrinsic :: iso_fortran_env, only: real64
  use ferrule, only: ferrule_model, ferrule_view
  use torch_api, only: torch_dict_create, torch_dict_insert, torch_dict_type, torch_model_forward, &
    torch_model_load, torch_model_type, torch_tensor_from_array, torch_tensor_type
  implicit none (type, external)
  type(ferrule_model) :: net
  real(real64), target :: field(6, 12)
  character(:), allocatable :: errmsg
  character(500) :: path, axes
  integer :: i, step, stat

  call get_command_argument(1, path)
  call get_command_argument(2, axes)
  if (axes == "torch_api") call through_torch_api()
  call net%load(path, axes=axes)
  do step = 1, 40
    field = reshape([(i, i=1, size(field))], shape(field))
    if (step == 30) field(3, 7) = -1
    if (step == 35) field(5, 10) = 1e300_real64
    if (axes == "same") then
      call net%forward(field(1:5:2, 10:12), field(2:6:2, 10:12), stat, errmsg)
    else
      call net%forward([ferrule_view(field(1:5:2, :))], [ferrule_view(field(1:5:2, :))], &
        stat, errmsg)
    end if
    if (stat /= 0) print "(a)", errmsg
  end do

contains

  subroutine through_torch_api()
    type(torch_model_type) :: model
    type(torch_dict_type) :: inputs, outputs
    type(torch_tensor_type) :: tensor
    real(real64), allocatable :: columns(:, :)

    allocate (columns(3, 12), source=1.0_real64)
    columns(3, 10) = 1e300_real64
    call torch_model_load(model, path)
    call torch_tensor_from_array(tensor, columns)
    call torch_dict_create(inputs)
    call torch_dict_create(outputs)
    call torch_dict_insert(inputs, "x", tensor)
    call torch_model_forward(model, inputs, outputs)
  end subroutine through_torch_api
end program blows_up
