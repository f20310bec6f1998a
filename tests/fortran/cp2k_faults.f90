!> Misuses torch_api in the way that its first argument names. The second is a model.
program cp2k_faults
  use, intrinsic :: iso_fortran_env, only: real32, real64
  ! allow(use-all)
  use torch_api
  implicit none (type, external)
  type(torch_model_type) :: model
  type(torch_dict_type) :: dict, null_dict
  type(torch_tensor_type) :: tensor, other
  real(real64), allocatable :: x(:, :), unallocated(:)
  real(real64), pointer :: vector(:), matrix(:, :)
  real(real32), pointer :: narrow(:, :)
  character(1024) :: fault, path
  character(4) :: short

  call get_command_argument(1, fault)
  call get_command_argument(2, path)
  allocate (x(3, 2), source=1.0_real64)
  call torch_tensor_from_array(tensor, x)
  call torch_dict_create(dict)
  select case (fault)
  case ("unallocated")
    call torch_tensor_from_array(tensor, unallocated)
  case ("rank")
    call torch_tensor_data_ptr(tensor, vector)
  case ("kind")
    call torch_tensor_data_ptr(tensor, narrow)
  case ("strided")
    call torch_tensor_narrow(tensor, 1, 0, 2, other)
    call torch_tensor_data_ptr(other, matrix)
  case ("stale")
    other = tensor
    call torch_tensor_release(tensor)
    call torch_tensor_release(other)
  case ("key")
    call torch_dict_get(dict, "energy", tensor)
  case ("inputs")
    call torch_model_forward(model, null_dict, dict)
  case ("file")
    print *, torch_model_read_metadata("no such.pt", "r_max")
  case ("short")
    call torch_model_load(model, path)
    call torch_model_get_attr(model, "label", short)
  case ("graph")
    call torch_model_load(model, "trainable.pt")
    call torch_dict_insert(dict, "x", tensor)
    call torch_model_forward_mol_tensor(model, "forward", dict, other)
    call torch_tensor_backward_scalar(other)
  case default
    print "(a)", "no such fault"
  end select
end program cp2k_faults
