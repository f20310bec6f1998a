#include "../include/macros.inc"
!> Finds where the elements of Fortran arrays lie. ferrule_arrays has the callers' side.
!>
!> Views are made through `bind(c)` because, for a plain pointer argument, gfortran takes `cells%t`
!> for the first component of `cells`. docs/limits.md lists its faults that remain.
module ferrule_descriptors
  use, intrinsic :: iso_c_binding, only: c_associated, c_bool, c_char, c_double, c_f_pointer, &
    c_float, c_int, c_int8_t, c_int16_t, c_int32_t, c_int64_t, c_intptr_t, c_loc, c_null_char, &
    c_null_ptr, c_ptr
  use ferrule_c, only: c_array, device_cpu, device_cuda, dtype_bool, dtype_complex64, &
    dtype_complex128, dtype_int8, dtype_int16, dtype_int32, dtype_int64, dtype_real32, &
    dtype_real64, element_bytes, error_argument, max_rank, status_kind, status_ok
  use ferrule_gfortran, only: assumed_size, doubtful_strides_advice, is_possible_stride, &
    sections_inherit_spans
  use ferrule_self_test, only: descriptors_untested, ferrule_test_descriptors
  use ferrule_strings, only: decimal, significant_length
  implicit none (type, external)
  private
  public :: descriptor, read_descriptor, ferrule_view, unpack_views, default_integer

  !> The kind of a plain `integer`, in a form that gfortran knows to be interoperable.
  integer, parameter :: default_integer = merge(c_int32_t, c_int64_t, kind(0) == c_int32_t)

  ! The C descriptor of gfortran and LLVM flang. The standard leaves the order of its members open.
  type, bind(c) :: descriptor_axis
    integer(c_intptr_t) :: lower_bound, extent, stride
  end type descriptor_axis

  type, bind(c) :: descriptor
    type(c_ptr) :: data
    integer(c_intptr_t) :: element_size
    integer(c_int) :: version
    integer(c_int8_t) :: rank, type_and_attribute(3)
    type(descriptor_axis) :: axes(max_rank)
  end type descriptor

  !> Dtypes of unusable views.
  integer(c_int8_t), parameter :: no_dtype = 0, no_strides = -1, no_device = -2

  !> Compilers copy a view several times on its way through an array constructor, so it is small.
  !> It owns nothing, because gfortran leaks allocatable components there.
  type, bind(c) :: view_contents
    type(c_ptr) :: data
    integer(c_int8_t) :: dtype, rank, device_type, device_index
    integer(c_int32_t) :: key_length
    integer(c_int64_t) :: slots(2, max_rank)  !! Extent and stride for each axis, and then the key.
  end type view_contents

  !> Where an array is, and optionally its name.
  type, bind(c) :: ferrule_view
    private
    ! When no specific fits, gfortran tries the structure constructor and prints this name.
    type(view_contents) :: needs_target_array = view_contents(c_null_ptr, no_dtype, 0, 0, 0, 0, 0)
  end type ferrule_view

#ifdef FERRULE_STANDARD_FORTRAN
  public :: describe
#define INTERFACE_ONLY
#define TEMPLATE "../core/standard_array.inc"
#include "../include/each_element.inc"
#undef INTERFACE_ONLY
#endif

contains

#ifdef FERRULE_STANDARD_FORTRAN
#define TEMPLATE "../core/standard_array.inc"
#include "../include/each_element.inc"

  !> The bytes from one element to another.
  recursive integer(c_int64_t) function distance(from, to)
    type(c_ptr), intent(in) :: from, to

    distance = transfer(to, 0_c_intptr_t) - transfer(from, 0_c_intptr_t)
  end function distance

  recursive subroutine pack_view(array, view)
    type(c_array), intent(in), target :: array
    type(view_contents), intent(inout), target :: view

    view%data = array%data
    view%dtype = int(array%dtype, c_int8_t)
    view%rank = int(array%rank, c_int8_t)
    view%slots(1, :array%rank) = array%shape(:array%rank)
    view%slots(2, :array%rank) = array%strides(:array%rank)
  end subroutine pack_view
#else
  !> The body of `describe`.
  recursive subroutine ferrule_describe_standard(source, dtype, array) bind(c)
    type(descriptor), intent(in), target :: source
    integer(c_int32_t), value :: dtype
    type(c_array), intent(out), target :: array

    call read_descriptor(source, dtype, array)
  end subroutine ferrule_describe_standard

#define TEMPLATE "../core/view.inc"
#include "../include/each_element.inc"

  recursive subroutine fill_view(source, dtype, view)
    type(descriptor), intent(in), target :: source
    integer(c_int32_t), value :: dtype
    type(view_contents), intent(out), target :: view
    integer :: axis

    if (descriptors_untested) call ferrule_test_descriptors()
    view%data = source%data
    view%dtype = no_dtype
    view%rank = source%rank
    view%device_type = device_cpu
    view%device_index = 0
    view%key_length = 0
    ! The rest of a disassociated pointer's descriptor is undefined.
    if (.not. c_associated(source%data) .or. source%rank < 0 .or. source%rank > max_rank) return
    view%dtype = int(dtype, c_int8_t)
    do axis = 1, source%rank
      view%slots(1, axis) = source%axes(axis)%extent
      view%slots(2, axis) = source%axes(axis)%stride
    end do
    if (source%rank == 0) return
    if (view%slots(2, 1) /= source%element_size) call check_strides(source%element_size, view)
  end subroutine fill_view

  !> Catches what comes of an unset span: see ferrule_gfortran.
  recursive subroutine check_strides(element_size, view)
    integer(c_intptr_t), value :: element_size
    type(view_contents), intent(inout), target :: view
    integer :: axis

    if (is_possible_stride(view%slots(2, 1), element_size)) return
    if (any(view%slots(1, :view%rank) <= 0)) return
    if (sections_inherit_spans) view%dtype = no_strides
    ! Otherwise this is a whole allocatable array, and so contiguous.
    view%slots(2, 1) = element_size
    do axis = 2, view%rank
      view%slots(2, axis) = view%slots(2, axis - 1)*view%slots(1, axis - 1)
    end do
  end subroutine check_strides

  recursive subroutine name_from_descriptor(key, view)
    type(descriptor), intent(in), target :: key
    type(view_contents), intent(inout), target :: view
    character(key%element_size), pointer :: text

    if (key%element_size == 0) return
    call c_f_pointer(key%data, text)
    call name_view(text, view)
  end subroutine name_from_descriptor
#endif

  recursive subroutine read_descriptor(source, dtype, array)
    type(descriptor), intent(in), target :: source
    integer(c_int32_t), value :: dtype
    type(c_array), intent(out), target :: array
    integer :: axis

    if (descriptors_untested) call ferrule_test_descriptors()
    array%data = source%data
    array%key = c_null_ptr
    array%dtype = dtype
    array%rank = source%rank
    array%device_type = device_cpu
    array%device_index = 0
    if (source%rank <= 0 .or. source%rank > max_rank) return
    do axis = 1, source%rank
      array%shape(axis) = max(source%axes(axis)%extent, 0_c_intptr_t)
      array%strides(axis) = source%axes(axis)%stride
    end do
    if (source%axes(source%rank)%extent == assumed_size) array%shape(source%rank) = assumed_size
  end subroutine read_descriptor

  !> The longest key that fits behind the axes, with its NUL.
  recursive pure integer function key_room(view)
    type(view_contents), intent(in), target :: view

    key_room = max(0, (max_rank - view%rank)*16 - 1)
  end function key_room

  recursive subroutine place_view(cuda_device, view)
    integer, value :: cuda_device
    type(view_contents), intent(inout), target :: view

    view%device_type = device_cuda
    if (cuda_device >= 0 .and. cuda_device <= huge(view%device_index)) then
      view%device_index = int(cuda_device, c_int8_t)
    else
      view%dtype = no_device
    end if
  end subroutine place_view

  recursive subroutine name_view(text, view)
    character(*), intent(in) :: text
    type(view_contents), intent(inout), target :: view
    character(kind=c_char), pointer :: stored(:)
    integer :: i

    view%key_length = int(significant_length(text), c_int32_t)
    if (view%key_length == 0 .or. view%key_length > key_room(view)) return
    call c_f_pointer(c_loc(view%slots(1, view%rank + 1)), stored, [view%key_length + 1])
    do i = 1, view%key_length
      stored(i) = text(i:i)
    end do
    stored(view%key_length + 1) = c_null_char
  end subroutine name_view

  !> Describes views for C, unless `status` already holds a failure. The keys stay in `views`.
  recursive subroutine unpack_views(views, role, arrays, status, message)
    type(ferrule_view), intent(in), target :: views(:)
    character(*), intent(in) :: role  !! What a message calls one of them, such as "input".
    type(c_array), intent(out), target :: arrays(size(views))
    integer(status_kind), intent(inout) :: status
    character(:), allocatable, intent(inout) :: message
    integer :: i, axis

    if (status /= status_ok) return
    do i = 1, size(views)
      associate (view => views(i)%needs_target_array, array => arrays(i))
        if (view%dtype <= no_dtype .or. view%key_length > key_room(view)) then
          status = error_argument
          call explain_bad_view(view, role, i, message)
          return
        end if
        array%data = view%data
        array%key = c_null_ptr
        if (view%key_length > 0) array%key = c_loc(view%slots(1, view%rank + 1))
        array%dtype = view%dtype
        array%rank = view%rank
        array%device_type = view%device_type
        array%device_index = view%device_index
        do axis = 1, view%rank
          array%shape(axis) = max(view%slots(1, axis), 0_c_int64_t)
          array%strides(axis) = view%slots(2, axis)
        end do
      end associate
    end do
  end subroutine unpack_views

  recursive subroutine explain_bad_view(view, role, position, message)
    type(view_contents), intent(in), target :: view
    character(*), intent(in) :: role
    integer, value :: position
    character(:), allocatable, intent(out) :: message

    message = role//" "//trim(decimal(int(position, c_int64_t)))
    if (view%dtype == no_dtype) then
      message = message//" is a view of nothing. Make it with ferrule_view(array), "// &
        "from an array that is allocated or associated."
    else if (view%dtype == no_strides) then
      message = message//doubtful_strides_advice
    else if (view%dtype == no_device) then
      message = message//" has a cuda_device outside 0 to 127. Leave it out for host memory."
    else
      message = message//" has a key of "//trim(decimal(int(view%key_length, c_int64_t)))// &
        " bytes, but a view of its rank holds "//trim(decimal(int(key_room(view), c_int64_t)))// &
        ". Leave the key out to match by position."
    end if
  end subroutine explain_bad_view

end module ferrule_descriptors
