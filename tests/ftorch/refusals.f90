!> Makes the mistake that its argument names.
program refusals
  use, intrinsic :: iso_fortran_env, only: int8, int32, int64
  ! allow(use-all)
  use ftorch
  implicit none (type, external)
  type :: cell
    real :: before, t
  end type cell
  type(cell), target :: cells(3)
  real, target :: x(4, 3), y(4, 3), row(1, 3)
  real, allocatable, target :: absent(:)
  integer(int8), target :: narrow(4, 3)
  type(torch_model) :: model
  type(torch_tensor) :: a, b, copies(1)
  character(32) :: mistake

  call get_command_argument(1, mistake)
  x = 300
  call torch_tensor_from_array(a, x, torch_kCPU)
  call torch_tensor_from_array(b, y, torch_kCPU)
  if (mistake /= "no model") call torch_model_load(model, "doubles.fpef", torch_kCPU)
  select case (mistake)
  case ("broadcast")
    call torch_tensor_from_array(a, row, torch_kCPU)
  case ("outputs")
    call torch_model_forward(model, [a], [b, b])
  case ("deleted")
    call torch_delete(a)
  case ("stale")
    call torch_tensor_ones(a, 2_int32, shape(x, int64), torch_kFloat32, torch_kCPU)
    copies = [a]
    call torch_delete(a)
    call torch_model_forward(model, copies, [b])
  case ("cuda")
    call torch_tensor_from_array(a, x, torch_kCUDA, device_index=99)
  case ("mps")
    call torch_model_load(model, "doubles.fpef", torch_kMPS)
  case ("layout")
    call torch_tensor_from_array(a, x, [1_int32, 1_int32], torch_kCPU)
  case ("permutation")
    call torch_tensor_from_array(a, x, torch_kCPU, permute_dims=[2_int32, 1_int32, 3_int32])
  case ("component")
    call torch_tensor_from_array(a, cells%t, torch_kCPU)
  case ("gaps")
    call torch_tensor_from_array(a, x(:2, :), [2_int32, 1_int32], torch_kCPU)
  case ("unallocated")
    call torch_tensor_from_array(a, absent, torch_kCPU)
  case ("dtype")
    call torch_tensor_ones(a, 1_int32, [1_int64], 8_int32, torch_kCPU)
  case ("backward")
    call torch_tensor_backward(a)
  case ("assignment")
    call torch_tensor_from_array(a, row, torch_kCPU)
    b = a
  case ("overflow")
    call torch_tensor_from_array(b, narrow, torch_kCPU)
    call torch_tensor_to(a, b)
  case default
  end select
  call torch_model_forward(model, [a], [b])
end program refusals
