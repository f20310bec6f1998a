#include "../include/macros.inc"
!> The constructors of ftorch's tensors. None of them needs Python on the CPU.
module ferrule_ftorch_arrays
  use, intrinsic :: iso_c_binding, only: c_int, c_int32_t, c_loc, c_ptr
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  use ferrule_arrays, only: describe
  use ferrule_c, only: c_array, c_flag, dtype_int8, dtype_int16, dtype_int32, dtype_int64, &
    dtype_real32, dtype_real64, element_bytes, error_argument, ferrule_array_init, &
    ferrule_tensor_borrow, ferrule_tensor_copy, ferrule_tensor_detach, handle_kind, null_handle
  use ferrule_errors, only: require
  use ferrule_ftorch_devices, only: choose_device, device_name, on_host
  use ferrule_ftorch_owners, only: holds_tensor, owner, renew
  use ferrule_ftorch_tensors, only: dtypes, take_handle, torch_tensor
  use ferrule_gfortran, only: doubtful_strides
  use ferrule_strings, only: decimal
  use ftorch_types, only: ftorch_int, torch_kCPU, torch_kFloat16, torch_kFloat32, &
    torch_kFloat64, torch_kInt16, torch_kInt32, torch_kInt64, torch_kUInt8
  implicit none (type, external)
  private
  public :: torch_tensor_from_array, torch_tensor_from_array_legacy, torch_tensor_from_blob, &
    torch_tensor_empty, torch_tensor_zeros, torch_tensor_ones

  character(*), parameter :: from_array = "torch_tensor_from_array"

#define INTERFACE_ONLY
#include "../ftorch/ftorch_arrays.inc"
#undef INTERFACE_ONLY

contains

#include "../ftorch/ftorch_arrays.inc"

  recursive subroutine begin_wrapping(tensor, is_there)
    type(torch_tensor), intent(inout), target :: tensor
    logical, value :: is_there

    if (.not. is_there) then
      call require(error_argument, from_array, "data_in is not allocated. Allocate it first.")
    end if
    call renew(tensor%state, tensor%p, holds_tensor, null_handle)
  end subroutine begin_wrapping

  recursive subroutine finish_wrapping(state, device_type, device_index, requires_grad, &
      permute_dims, layout)
    type(owner), intent(inout), target :: state
    integer(c_int), value :: device_type
    integer, intent(in), optional :: device_index
    logical, intent(in), optional :: requires_grad
    integer(ftorch_int), intent(in), optional :: permute_dims(:), layout(:)

    ! For cells%t, gfortran would give a pointer the address of the first component instead.
    if (state%array%strides(1) /= element_bytes(state%array%dtype) .or. &
      state%array%shape(1) == doubtful_strides) call refuse_gaps(state%array, "first axis")
    if (present(layout)) call apply_layout(state%array, layout)
    if (present(permute_dims)) call permute(state%array, permute_dims)
    call place(state, device_type, device_index, requires_grad, from_array)
  end subroutine finish_wrapping

  recursive subroutine refuse_gaps(array, where)
    type(c_array), intent(in), target :: array
    character(*), intent(in) :: where

    if (any(array%shape(:array%rank) == 0) .and. array%shape(1) /= doubtful_strides) return
    call require(error_argument, from_array, "data_in is not contiguous along its "//where// &
      ". Copy it into an array of its own, or use the ferrule module, which takes any section.")
  end subroutine refuse_gaps

  !> The array stays where it is, and goes to its device whenever it is used.
  recursive subroutine place(state, device_type, device_index, requires_grad, caller)
    type(owner), intent(inout), target :: state
    integer(c_int), value :: device_type
    integer, intent(in), optional :: device_index
    logical, intent(in), optional :: requires_grad
    character(*), intent(in) :: caller

    state%cuda_device = on_host
    if (device_type /= torch_kCPU) then
      state%cuda_device = choose_device(device_type, device_index, caller)
    end if
    if (.not. present(requires_grad)) return
    if (.not. requires_grad) return
    call require(ferrule_tensor_borrow(state%array, c_flag(.true.), state%handle), caller)
  end subroutine place

  recursive subroutine require_permutation(axes, rank, name, caller)
    integer(ftorch_int), intent(in) :: axes(:)
    integer(c_int32_t), value :: rank
    character(*), intent(in) :: name, caller
    integer(ftorch_int) :: axis

    do axis = 1, rank
      if (.not. any(axes == axis)) exit
    end do
    if (axis > rank .and. size(axes) == rank) return
    call require(error_argument, caller, name//" must list each axis from 1 to "// &
      trim(decimal(int(rank, int64)))//" once. Correct it.")
  end subroutine require_permutation

  recursive subroutine permute(array, axes)
    type(c_array), intent(inout), target :: array
    integer(ftorch_int), intent(in) :: axes(:)

    call require_permutation(axes, array%rank, "permute_dims", from_array)
    array%shape(:array%rank) = array%shape(axes)
    array%strides(:array%rank) = array%strides(axes)
  end subroutine permute

  !> A layout other than Fortran's reads the same memory in another order, so that must be whole.
  recursive subroutine apply_layout(array, layout)
    type(c_array), intent(inout), target :: array
    integer(ftorch_int), intent(in) :: layout(:)
    integer(int64) :: stride
    integer :: axis

    do axis = 1, size(layout)
      if (layout(axis) /= axis) exit
    end do
    if (axis > size(layout) .and. size(layout) == array%rank) return
    stride = element_bytes(array%dtype)
    do axis = 1, array%rank
      if (array%shape(axis) > 1 .and. array%strides(axis) /= stride) then
        call refuse_gaps(array, "axis "//trim(decimal(int(axis, int64))))
      end if
      stride = stride*array%shape(axis)
    end do
    call set_strides(array, layout, from_array)
  end subroutine apply_layout

  !> `layout` lists the axes from the fastest to the slowest.
  recursive subroutine set_strides(array, layout, caller)
    type(c_array), intent(inout), target :: array
    integer(ftorch_int), intent(in) :: layout(:)
    character(*), intent(in) :: caller
    integer(int64) :: stride
    integer :: i

    call require_permutation(layout, array%rank, "layout", caller)
    stride = element_bytes(array%dtype)
    do i = 1, array%rank
      array%strides(layout(i)) = stride
      stride = stride*array%shape(layout(i))
    end do
  end subroutine set_strides

  recursive subroutine describe_memory(data, ndims, tensor_shape, dtype, caller, array)
    type(c_ptr), value :: data
    integer(c_int), intent(in) :: ndims, dtype
    integer(int64), intent(in) :: tensor_shape(:)
    character(*), intent(in) :: caller
    type(c_array), intent(out), target :: array

    if (dtype < torch_kUInt8 .or. dtype > torch_kFloat64) then
      call require(error_argument, caller, "There is no dtype "// &
        trim(decimal(int(dtype, int64)))//". Use a constant such as torch_kFloat32.")
    else if (size(tensor_shape) < ndims) then
      call require(error_argument, caller, "ndims is "//trim(decimal(int(ndims, int64)))// &
        ", but tensor_shape is shorter. Give an extent for each axis.")
    end if
    call require(ferrule_array_init(array, data, dtypes(dtype), ndims, tensor_shape), caller)
  end subroutine describe_memory

  !> Aliases host memory, as torch_tensor_from_array does.
  recursive subroutine torch_tensor_from_blob(tensor, data, ndims, tensor_shape, layout, dtype, &
      device_type, device_index, requires_grad)
    type(torch_tensor), intent(inout), target :: tensor
    type(c_ptr), intent(in) :: data
    integer(c_int), intent(in) :: ndims, dtype, device_type
    integer(int64), intent(in) :: tensor_shape(:)
    integer(ftorch_int), intent(in) :: layout(:)
    integer, intent(in), optional :: device_index
    logical, intent(in), optional :: requires_grad
    character(*), parameter :: caller = "torch_tensor_from_blob"

    call renew(tensor%state, tensor%p, holds_tensor, null_handle)
    call describe_memory(data, ndims, tensor_shape, dtype, caller, tensor%state%array)
    call set_strides(tensor%state%array, layout, caller)
    call place(tensor%state, device_type, device_index, requires_grad, caller)
  end subroutine torch_tensor_from_blob

  !> A tensor that owns its memory, in which every element has the first bytes of `element`.
  recursive subroutine fill(tensor, element, ndims, tensor_shape, dtype, device_type, &
      device_index, requires_grad, caller)
    type(torch_tensor), intent(inout) :: tensor
    integer(int64), intent(in), target :: element
    integer(c_int), intent(in) :: ndims, dtype, device_type
    integer(int64), intent(in) :: tensor_shape(:)
    integer, intent(in), optional :: device_index
    logical, intent(in), optional :: requires_grad
    character(*), intent(in) :: caller
    type(c_array) :: array
    integer(handle_kind) :: handle
    integer(c_int) :: cuda_device

    cuda_device = choose_device(device_type, device_index, caller)
    call describe_memory(c_loc(element), ndims, tensor_shape, dtype, caller, array)
    array%strides = 0
    handle = null_handle
    call require(ferrule_tensor_copy(array, c_flag(requires_grad), handle), caller)
    if (cuda_device /= on_host) then
      call require(ferrule_tensor_detach((handle), device_name(cuda_device), &
        c_flag(requires_grad), handle), caller)
    end if
    call take_handle(tensor, handle, caller)
  end subroutine fill

  recursive subroutine torch_tensor_empty(tensor, ndims, tensor_shape, dtype, device_type, &
      device_index, requires_grad)
#include "../ftorch/ftorch_fill_arguments.inc"

    call fill(tensor, 0_int64, ndims, tensor_shape, dtype, device_type, device_index, &
      requires_grad, "torch_tensor_empty")
  end subroutine torch_tensor_empty

  recursive subroutine torch_tensor_zeros(tensor, ndims, tensor_shape, dtype, device_type, &
      device_index, requires_grad)
#include "../ftorch/ftorch_fill_arguments.inc"

    call fill(tensor, 0_int64, ndims, tensor_shape, dtype, device_type, device_index, &
      requires_grad, "torch_tensor_zeros")
  end subroutine torch_tensor_zeros

  recursive subroutine torch_tensor_ones(tensor, ndims, tensor_shape, dtype, device_type, &
      device_index, requires_grad)
#include "../ftorch/ftorch_fill_arguments.inc"

    call fill(tensor, one(dtype), ndims, tensor_shape, dtype, device_type, device_index, &
      requires_grad, "torch_tensor_ones")
  end subroutine torch_tensor_ones

  !> Eight bytes of ones of this dtype.
  recursive pure integer(int64) function one(dtype)
    integer(c_int), intent(in) :: dtype
    integer(int16), parameter :: float16_one = int(z"3C00", int16)

    select case (dtype)
    case (torch_kInt16)
      one = transfer(spread(1_int16, 1, 4), one)
    case (torch_kInt32)
      one = transfer(spread(1_int32, 1, 2), one)
    case (torch_kInt64)
      one = 1
    case (torch_kFloat16)
      one = transfer(spread(float16_one, 1, 4), one)
    case (torch_kFloat32)
      one = transfer(spread(1.0_real32, 1, 2), one)
    case (torch_kFloat64)
      one = transfer(1.0_real64, one)
    case default
      one = transfer(spread(1_int8, 1, 8), one)
    end select
  end function one

end module ferrule_ftorch_arrays
