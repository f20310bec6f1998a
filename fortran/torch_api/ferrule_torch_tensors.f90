!> The tensors of torch_api: views, autograd and the choice of device.
module ferrule_torch_tensors
  use, intrinsic :: iso_c_binding, only: c_char, c_int32_t, c_null_char
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use ferrule_c, only: c_flag, ferrule_cuda_allow_tf32, ferrule_cuda_count, &
    ferrule_tensor_backward, ferrule_tensor_detach, ferrule_tensor_expand, &
    ferrule_tensor_gradient, ferrule_tensor_item, ferrule_tensor_narrow, ferrule_tensor_release, &
    ferrule_tensor_weighted_sum, null_handle
  use ferrule_errors, only: require
  use ferrule_tensor_type, only: torch_tensor_type
  implicit none (type, external)
  private
  public :: torch_tensor_type, torch_tensor_item_double, torch_tensor_narrow, &
    torch_tensor_expand_dim, torch_tensor_weighted_sum, torch_tensor_to_device_leaf, &
    torch_tensor_backward, torch_tensor_backward_scalar, torch_tensor_grad, &
    torch_tensor_grad_batch3, torch_tensor_release
  public :: torch_cuda_is_available, torch_cuda_device_count, torch_use_cuda, torch_allow_tf32
  public :: active_device

  !> As C takes it. Process-wide, as the contract of torch_use_cuda says.
  character(5, c_char), protected :: active_device = "auto"//c_null_char

contains

  !> The value of a tensor with one element.
  recursive function torch_tensor_item_double(tensor) result(value)
    type(torch_tensor_type), intent(in) :: tensor
    real(real64) :: value

    call require(ferrule_tensor_item(tensor%handle, value), "torch_tensor_item_double")
  end function torch_tensor_item_double

  !> A slice that stays in the graph. `dim` and `start_index` count from zero, in torch's order.
  recursive subroutine torch_tensor_narrow(tensor, dim, start_index, length, result)
    type(torch_tensor_type), intent(in) :: tensor
    integer, intent(in) :: dim, start_index, length
    type(torch_tensor_type), intent(inout) :: result

    call require(ferrule_tensor_narrow(tensor%handle, int(dim, int64), int(start_index, int64), &
      int(length, int64), result%handle), "torch_tensor_narrow")
  end subroutine torch_tensor_narrow

  !> Repeats an axis of size 1, and stays in the graph.
  recursive subroutine torch_tensor_expand_dim(tensor, dim, extent, result)
    type(torch_tensor_type), intent(in) :: tensor
    integer, intent(in) :: dim, extent
    type(torch_tensor_type), intent(inout) :: result

    call require(ferrule_tensor_expand(tensor%handle, int(dim, int64), int(extent, int64), &
      result%handle), "torch_tensor_expand_dim")
  end subroutine torch_tensor_expand_dim

  !> The differentiable scalar sum(values * weights).
  recursive subroutine torch_tensor_weighted_sum(values, weights, result)
    type(torch_tensor_type), intent(in) :: values, weights
    type(torch_tensor_type), intent(inout) :: result

    call require(ferrule_tensor_weighted_sum(values%handle, weights%handle, result%handle), &
      "torch_tensor_weighted_sum")
  end subroutine torch_tensor_weighted_sum

  !> Makes the handle a detached leaf on the active device. On the CPU it keeps its memory.
  recursive subroutine torch_tensor_to_device_leaf(tensor, requires_grad)
    type(torch_tensor_type), intent(inout) :: tensor
    logical, intent(in) :: requires_grad

    call require(ferrule_tensor_detach((tensor%handle), active_device, c_flag(requires_grad), &
      tensor%handle), "torch_tensor_to_device_leaf")
  end subroutine torch_tensor_to_device_leaf

  !> Adds to the gradients of all that `tensor` was computed from.
  recursive subroutine torch_tensor_backward(tensor, outer_grad)
    type(torch_tensor_type), intent(in) :: tensor, outer_grad

    call require(ferrule_tensor_backward(tensor%handle, outer_grad%handle, c_flag(.false.)), &
      "torch_tensor_backward")
  end subroutine torch_tensor_backward

  !> The same for a scalar, with no outer gradient.
  recursive subroutine torch_tensor_backward_scalar(tensor)
    type(torch_tensor_type), intent(in) :: tensor

    call require(ferrule_tensor_backward(tensor%handle, null_handle, c_flag(.false.)), &
      "torch_tensor_backward_scalar")
  end subroutine torch_tensor_backward_scalar

  !> An independent host copy of the gradient.
  recursive subroutine torch_tensor_grad(tensor, grad)
    type(torch_tensor_type), intent(in) :: tensor
    type(torch_tensor_type), intent(inout) :: grad

    call require(ferrule_tensor_gradient(tensor%handle, grad%handle), "torch_tensor_grad")
  end subroutine torch_tensor_grad

  !> Three of them.
  recursive subroutine torch_tensor_grad_batch3(tensor1, tensor2, tensor3, grad1, grad2, grad3)
    type(torch_tensor_type), intent(in) :: tensor1, tensor2, tensor3
    type(torch_tensor_type), intent(inout) :: grad1, grad2, grad3

    call torch_tensor_grad(tensor1, grad1)
    call torch_tensor_grad(tensor2, grad2)
    call torch_tensor_grad(tensor3, grad3)
  end subroutine torch_tensor_grad_batch3

  recursive subroutine torch_tensor_release(tensor)
    type(torch_tensor_type), intent(inout) :: tensor

    call require(ferrule_tensor_release(tensor%handle), "torch_tensor_release")
  end subroutine torch_tensor_release

  recursive logical function torch_cuda_is_available()
    torch_cuda_is_available = torch_cuda_device_count() > 0
  end function torch_cuda_is_available

  recursive integer function torch_cuda_device_count()
    integer(c_int32_t) :: devices

    call require(ferrule_cuda_count(devices), "torch_cuda_device_count")
    torch_cuda_device_count = devices
  end function torch_cuda_device_count

  !> Whether later loads and leaves go to CUDA where there is one. FERRULE_DEVICE wins either way.
  recursive subroutine torch_use_cuda(use_cuda)
    logical, intent(in) :: use_cuda

    if (use_cuda) then
      active_device = "auto"//c_null_char
    else
      active_device = c_null_char
    end if
  end subroutine torch_use_cuda

  !> Allows or forbids TF32 arithmetic in cuBLAS and cuDNN.
  recursive subroutine torch_allow_tf32(allow_tf32)
    logical, intent(in) :: allow_tf32

    call require(ferrule_cuda_allow_tf32(c_flag(allow_tf32)), "torch_allow_tf32")
  end subroutine torch_allow_tf32

end module ferrule_torch_tensors
