! torch_tensor_from_array for ELEMENT(DTYPE) and rank NDIMS: the names for its generic interfaces,
! or the procedures. The array is a pointer, so that the compiler refuses one that cannot be kept.
#if NDIMS <= 5
#ifdef INTERFACE_ONLY
interface torch_tensor_from_array
  module procedure JOIN3(from_array_,DTYPE,NDIMS), JOIN3(with_layout_,DTYPE,NDIMS)
end interface
interface torch_tensor_from_array_legacy
  module procedure JOIN3(with_layout_,DTYPE,NDIMS)
end interface
#else
recursive subroutine JOIN3(from_array_,DTYPE,NDIMS)(tensor, data_in, device_type, device_index, &
    requires_grad, permute_dims)
  type(torch_tensor), intent(inout), target :: tensor
  ELEMENT(DTYPE), pointer, intent(in) :: data_in(COLONS)
  integer(c_int), intent(in) :: device_type
  integer, intent(in), optional :: device_index
  logical, intent(in), optional :: requires_grad
  integer(ftorch_int), intent(in), optional :: permute_dims(:)

  call begin_wrapping(tensor, associated(data_in))
  call describe(data_in, JOIN(dtype_,DTYPE), tensor%state%array)
  call finish_wrapping(tensor%state, device_type, device_index, requires_grad, permute_dims)
end subroutine

recursive subroutine JOIN3(with_layout_,DTYPE,NDIMS)(tensor, data_in, layout, device_type, &
    device_index, requires_grad)
  type(torch_tensor), intent(inout), target :: tensor
  ELEMENT(DTYPE), pointer, intent(in) :: data_in(COLONS)
  integer(ftorch_int), intent(in) :: layout(:)
  integer(c_int), intent(in) :: device_type
  integer, intent(in), optional :: device_index
  logical, intent(in), optional :: requires_grad

  call begin_wrapping(tensor, associated(data_in))
  call describe(data_in, JOIN(dtype_,DTYPE), tensor%state%array)
  call finish_wrapping(tensor%state, device_type, device_index, requires_grad, layout=layout)
end subroutine
#endif
#endif
