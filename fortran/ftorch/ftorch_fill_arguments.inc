! The arguments of torch_tensor_empty, _zeros and _ones.
type(torch_tensor), intent(inout) :: tensor
integer(c_int), intent(in) :: ndims, dtype, device_type
integer(int64), intent(in) :: tensor_shape(:)
integer, intent(in), optional :: device_index
logical, intent(in), optional :: requires_grad
