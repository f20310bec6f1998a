!> Imports from the modules under `ftorch`, and tells what is live as FTorch's programs do.
program modules
  use, intrinsic :: iso_c_binding, only: c_associated, c_loc
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64
  use ftorch, only: torch_delete
  use ftorch_devices, only: torch_kCPU
  use ftorch_loss, only: torch_loss_mse
  use ftorch_model, only: torch_model, torch_model_delete, torch_model_load
  use ftorch_optim, only: torch_optim, torch_optim_delete, torch_optim_SGD
  use ftorch_tensor, only: assignment(=), operator(*), torch_tensor, torch_tensor_backward, &
    torch_tensor_from_array, torch_tensor_from_blob, torch_tensor_get_gradient, torch_tensor_zeros
  use ftorch_types, only: torch_kFloat32
  implicit none (type, external)
  real(real32), target :: x(2, 3), slope(2, 3)
  type(torch_tensor) :: tensors(5), gradient, loss
  type(torch_model) :: model
  type(torch_optim) :: optimizer
  integer :: i

  x = reshape([1, 2, 3, 4, 5, 6], shape(x))
  call check(.not. any([(c_associated(tensors(i)%p), i=1, 5)]), "a new tensor is not live")
  call check(.not. (c_associated(model%p) .or. c_associated(optimizer%p)), "nor are the others")
  call torch_tensor_from_array(tensors(1), x, torch_kCPU, requires_grad=.true.)
  call torch_tensor_zeros(tensors(2), 2, shape(x, int64), torch_kFloat32, torch_kCPU)
  call torch_tensor_from_blob(tensors(3), c_loc(x), 1, [6_int64], [1], torch_kFloat32, torch_kCPU)
  tensors(4) = tensors(1)*tensors(1)
  call torch_tensor_from_array(tensors(5), x, torch_kCPU)
  call torch_model_load(model, "doubles.fpef", torch_kCPU)
  call torch_optim_SGD(optimizer, tensors(:1), learning_rate=0.5_real64)
  call check(all([(c_associated(tensors(i)%p), i=1, 5)]), "each way of making a tensor")
  call check(c_associated(model%p) .and. c_associated(optimizer%p), "a model and an optimiser")
  call check(.not. c_associated(tensors(1)%p, tensors(5)%p), "two tensors over one array")

  call torch_tensor_backward(tensors(4))
  call torch_tensor_from_array(gradient, slope, torch_kCPU)
  call torch_tensor_get_gradient(gradient, tensors(1))
  call check(all(slope == 2*x), "backward without an outer gradient takes ones")
  call torch_loss_mse(loss, tensors(1), tensors(2))
  call check(loss%requires_grad(), "a loss")

  call torch_delete(tensors)
  call torch_model_delete(model)
  call torch_optim_delete(optimizer)
  call check(.not. any([(c_associated(tensors(i)%p), i=1, 5)]), "a deleted tensor is not live")
  call check(.not. (c_associated(model%p) .or. c_associated(optimizer%p)), "nor are the others")
  print "(a)", "done"

contains

  include "../fortran/checks.inc"

end program modules
