!> The part of `ftorch` for tensors.
module ftorch_tensor
  use ferrule_ftorch_arrays, only: torch_tensor_empty, torch_tensor_from_array, &
    torch_tensor_from_array_legacy, torch_tensor_from_blob, torch_tensor_ones, torch_tensor_zeros
  use ferrule_ftorch_operators, only: assignment(=), operator(+), operator(-), operator(*), &
    operator(/), operator(**), torch_tensor_backward, torch_tensor_get_gradient, &
    torch_tensor_mean, torch_tensor_sum, torch_tensor_to
  use ferrule_ftorch_tensors, only: torch_tensor, torch_tensor_delete, &
    torch_tensor_get_device_index, torch_tensor_get_device_type, torch_tensor_get_dtype, &
    torch_tensor_get_rank, torch_tensor_get_shape, torch_tensor_get_stride, torch_tensor_print, &
    torch_tensor_requires_grad, torch_tensor_zero, torch_tensor_zero_grad
  use ftorch_types, only: ftorch_int, torch_kCPU, torch_kCUDA, torch_kFloat32, torch_kFloat64, &
    torch_kHIP, torch_kInt8, torch_kInt16, torch_kInt32, torch_kInt64, torch_kMPS, torch_kXPU
  implicit none (type, external)
  public

end module ftorch_tensor
