! What torch_api does with an array of ELEMENT(DTYPE) and rank NDIMS: the names for its generic
! interfaces, or the procedures.
#ifdef INTERFACE_ONLY
interface torch_tensor_from_array
  module procedure JOIN3(from_array_,DTYPE,NDIMS)
end interface
interface torch_tensor_reset_from_array
  module procedure JOIN3(reset_from_array_,DTYPE,NDIMS)
end interface
interface torch_tensor_data_ptr
  module procedure JOIN3(data_ptr_,DTYPE,NDIMS)
end interface
#else
!> Aliases `source`, so that later writes to it are seen.
recursive subroutine JOIN3(from_array_,DTYPE,NDIMS)(tensor, source, requires_grad)
  type(torch_tensor_type), intent(inout) :: tensor
  ELEMENT(DTYPE), allocatable, intent(in), target :: source(COLONS)
  logical, intent(in), optional :: requires_grad

  if (.not. allocated(source)) call refuse_unallocated("torch_tensor_from_array")
  call make_tensor(ferrule_tensor_borrow, c_loc(source), JOIN(dtype_,DTYPE), &
    shape(source, int64), requires_grad, tensor, "torch_tensor_from_array")
end subroutine

!> Copies `source`, into the tensor's present memory if it fits, and clears the gradient.
recursive subroutine JOIN3(reset_from_array_,DTYPE,NDIMS)(tensor, source, requires_grad)
  type(torch_tensor_type), intent(inout) :: tensor
  ELEMENT(DTYPE), allocatable, intent(in), target :: source(COLONS)
  logical, intent(in), optional :: requires_grad

  if (.not. allocated(source)) call refuse_unallocated("torch_tensor_reset_from_array")
  call make_tensor(ferrule_tensor_copy, c_loc(source), JOIN(dtype_,DTYPE), &
    shape(source, int64), requires_grad, tensor, "torch_tensor_reset_from_array")
end subroutine

!> Points `data_ptr` at the tensor's memory, or at nothing if the tensor is empty.
recursive subroutine JOIN3(data_ptr_,DTYPE,NDIMS)(tensor, data_ptr)
  type(torch_tensor_type), intent(in) :: tensor
  ELEMENT(DTYPE), pointer, intent(out) :: data_ptr(COLONS)
  type(c_ptr) :: address
  integer(int64) :: extents(NDIMS)

  call locate(tensor, JOIN(dtype_,DTYPE), address, extents)
  nullify (data_ptr)
  if (all(extents > 0)) call c_f_pointer(address, data_ptr, extents)
end subroutine
#endif
