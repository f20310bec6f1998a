#include "../include/macros.inc"
!> Between torch_api's tensors and Fortran arrays. Shapes are reversed, and data never moves.
module ferrule_torch_arrays
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_int32_t, c_loc, c_ptr
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use ferrule_arrays, only: reverse_axes
  use ferrule_c, only: c_array, c_flag, device_cpu, dtype_int32, dtype_int64, dtype_real32, &
    dtype_real64, element_bytes, error_argument, ferrule_array_init, ferrule_tensor_borrow, &
    ferrule_tensor_copy, ferrule_tensor_describe
  use ferrule_errors, only: require
  use ferrule_strings, only: decimal
  use ferrule_torch_tensors, only: torch_tensor_type
  implicit none (type, external)
  private
  public :: torch_tensor_from_array, torch_tensor_reset_from_array, torch_tensor_data_ptr

#define INTERFACE_ONLY
#define TEMPLATE "../torch_api/torch_array.inc"
#include "../include/each_wide_kind.inc"
#undef INTERFACE_ONLY

contains

#define TEMPLATE "../torch_api/torch_array.inc"
#include "../include/each_wide_kind.inc"

  recursive subroutine refuse_unallocated(caller)
    character(*), intent(in) :: caller

    call require(error_argument, caller, "The source array is not allocated. Allocate it first.")
  end subroutine refuse_unallocated

  !> An allocatable array is contiguous, so its address and extents say all.
  recursive subroutine make_tensor(constructor, address, dtype, extents, requires_grad, tensor, &
      caller)
    procedure(ferrule_tensor_borrow) :: constructor
    type(c_ptr), value :: address
    integer(c_int32_t), intent(in) :: dtype
    integer(int64), intent(in) :: extents(:)
    logical, intent(in), optional :: requires_grad
    type(torch_tensor_type), intent(inout) :: tensor
    character(*), intent(in) :: caller
    type(c_array) :: array

    ! gfortran can give an empty axis a negative extent.
    call require(ferrule_array_init(array, address, dtype, size(extents, kind=c_int32_t), &
      max(extents(size(extents):1:-1), 0_int64)), caller)
    call require(constructor(array, c_flag(requires_grad), tensor%handle), caller)
  end subroutine make_tensor

  !> Finds the tensor's memory, if a pointer of this dtype and rank size(extents) can stand for it.
  recursive subroutine locate(tensor, dtype, address, extents)
    type(torch_tensor_type), intent(in) :: tensor
    integer(c_int32_t), intent(in) :: dtype
    type(c_ptr), intent(out) :: address
    integer(int64), intent(out) :: extents(:)
    character(*), parameter :: caller = "torch_tensor_data_ptr"
    character(*), parameter :: dtype_names(11) = [character(10) :: "real32", "real64", "int8", &
      "int16", "int32", "int64", "uint8", "bool", "real16", "complex64", "complex128"]
    type(c_array) :: array

    call require(ferrule_tensor_describe(tensor%handle, array), caller)
    if (array%dtype /= dtype .or. array%rank /= size(extents)) then
      call require(error_argument, caller, "The tensor is "//trim(dtype_names(array%dtype))// &
        " of rank "//trim(decimal(int(array%rank, int64)))//", but the pointer is "// &
        trim(dtype_names(dtype))//" of rank "//trim(decimal(size(extents, kind=int64)))// &
        ". Declare the pointer like the tensor.")
    end if
    call reverse_axes(array)
    address = array%data
    extents = array%shape(:array%rank)
    if (any(extents == 0)) return
    if (array%device_type /= device_cpu .or. .not. is_packed(array)) then
      call require(error_argument, caller, "The tensor is not contiguous in host memory. "// &
        "Insert it into a dict: torch_dict_get returns one that is.")
    end if
  end subroutine locate

  !> Whether an array is contiguous, in Fortran's order.
  recursive pure logical function is_packed(array)
    type(c_array), intent(in) :: array
    integer(int64) :: stride
    integer :: axis

    stride = element_bytes(array%dtype)
    is_packed = .true.
    do axis = 1, array%rank
      if (array%shape(axis) > 1 .and. array%strides(axis) /= stride) is_packed = .false.
      stride = stride*array%shape(axis)
    end do
  end function is_packed

end module ferrule_torch_arrays
