! SPECIFIC reads a list of numbers, or a tensor of rank 1, into an array of ELEMENT(DTYPE).
recursive subroutine SPECIFIC(model, key, value, status, message)
  ELEMENT(DTYPE), allocatable, intent(inout) :: value(:)
#include "../core/attribute_arguments.inc"
  ELEMENT(DTYPE), allocatable, target :: found(:)
  integer(handle_kind) :: tensor
  type(c_array) :: array

  tensor = null_handle
  status = ferrule_model_attribute_tensor(model, c_string(key), tensor)
  if (status == status_ok) status = ferrule_tensor_describe(tensor, array)
  if (status == status_ok) then
    if (array%rank == 1) then
      allocate (found(array%shape(1)))
      call describe(found, JOIN(dtype_,DTYPE), array)
      status = ferrule_tensor_read(tensor, array)
    else
      status = error_shape
      message = "Attribute '"//trim(key)//"' has rank "//trim(decimal(int(array%rank, int64)))// &
        ", but the array has rank 1. Pass a ferrule_view of an array of its shape."
    end if
  end if
  call discard_tensor(tensor, status, message)
  if (status == status_ok) call move_alloc(found, value)
end subroutine
#undef SPECIFIC
#undef DTYPE
#undef ELEMENT
