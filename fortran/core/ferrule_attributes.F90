#include "../include/macros.inc"
!> A model's attributes as Fortran values, for every module that has a model type.
module ferrule_attributes
  use, intrinsic :: iso_c_binding, only: c_ptr
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use ferrule_arrays, only: describe
  use ferrule_c, only: c_array, dtype_int32, dtype_int64, dtype_real32, dtype_real64, error_dtype, &
    error_shape, ferrule_model_attribute_int, ferrule_model_attribute_length, &
    ferrule_model_attribute_real, ferrule_model_attribute_tensor, ferrule_model_attribute_text, &
    ferrule_tensor_describe, ferrule_tensor_read, handle_kind, null_handle, status_kind, status_ok
  use ferrule_errors, only: discard_tensor, record
  use ferrule_strings, only: c_string, copy_text, decimal
  implicit none (type, external)
  private
  public :: read_attribute

  !> (model, key, value, status, message). A failure leaves `value` alone, and sets `message`.
  interface read_attribute
    module procedure read_int32, read_int64, read_real32, read_real64, read_logical, read_text
    module procedure read_int32_list, read_int64_list, read_real32_list, read_real64_list
    module procedure read_text_list
  end interface read_attribute

contains

  recursive subroutine read_int64(model, key, value, status, message)
    integer(int64), intent(inout) :: value
#include "../core/attribute_arguments.inc"
    integer(int64) :: found

    status = ferrule_model_attribute_int(model, c_string(key), found)
    call record(status, message)
    if (status == status_ok) value = found
  end subroutine read_int64

  recursive subroutine read_int32(model, key, value, status, message)
    integer(int32), intent(inout) :: value
#include "../core/attribute_arguments.inc"
    integer(int64) :: wide

    call read_int64(model, key, wide, status, message)
    if (status == status_ok) call check_int32_range(key, [wide], status, message)
    if (status == status_ok) value = int(wide, int32)
  end subroutine read_int32

  recursive subroutine read_logical(model, key, value, status, message)
    logical, intent(inout) :: value
#include "../core/attribute_arguments.inc"
    integer(int64) :: number

    call read_int64(model, key, number, status, message)
    if (status == status_ok) value = number /= 0
  end subroutine read_logical

  recursive subroutine read_real64(model, key, value, status, message)
    real(real64), intent(inout) :: value
#include "../core/attribute_arguments.inc"
    real(real64) :: found

    status = ferrule_model_attribute_real(model, c_string(key), found)
    call record(status, message)
    if (status == status_ok) value = found
  end subroutine read_real64

  recursive subroutine read_real32(model, key, value, status, message)
    real(real32), intent(inout) :: value
#include "../core/attribute_arguments.inc"
    ! Magnitudes are compared as bits, because comparing a NaN would set off the host's traps.
    integer(int64), parameter :: largest = transfer(real(huge(1.0_real32), real64), 0_int64)
    integer(int64), parameter :: last_finite = transfer(huge(1.0_real64), 0_int64)
    integer(int64) :: magnitude
    real(real64) :: wide

    call read_real64(model, key, wide, status, message)
    if (status /= status_ok) return
    magnitude = ibclr(transfer(wide, magnitude), 63)
    if (magnitude > largest .and. magnitude <= last_finite) then
      status = error_dtype
      message = "Attribute '"//trim(key)//"' is too large for real32. Read it into a real64."
    else
      value = real(wide, real32)
    end if
  end subroutine read_real32

  recursive subroutine read_text(model, key, value, status, message)
    character(:), allocatable, intent(inout) :: value
#include "../core/attribute_arguments.inc"
    type(c_ptr) :: address
    integer(int64) :: length

    status = ferrule_model_attribute_text(model, c_string(key), -1_int64, address, length)
    call record(status, message)
    if (status == status_ok) call copy_text(address, length, value)
  end subroutine read_text

  !> The entries are padded to the length of the longest.
  recursive subroutine read_text_list(model, key, value, status, message)
    character(:), allocatable, intent(inout) :: value(:)
#include "../core/attribute_arguments.inc"
    type :: list_entry
      character(:), allocatable :: text
    end type list_entry
    type(list_entry), allocatable :: entries(:)
    type(c_ptr) :: address
    integer(int64) :: entry_count, length, longest, i

    status = ferrule_model_attribute_length(model, c_string(key), entry_count)
    call record(status, message)
    if (status /= status_ok) return
    allocate (entries(entry_count))
    longest = 0
    do i = 1, entry_count
      status = ferrule_model_attribute_text(model, c_string(key), i - 1, address, length)
      call record(status, message)
      if (status /= status_ok) return
      call copy_text(address, length, entries(i)%text)
      longest = max(longest, length)
    end do
    if (allocated(value)) deallocate (value)
    allocate (character(longest) :: value(entry_count))
    do i = 1, entry_count
      value(i) = entries(i)%text
    end do
  end subroutine read_text_list

  recursive subroutine read_int32_list(model, key, value, status, message)
    integer(int32), allocatable, intent(inout) :: value(:)
#include "../core/attribute_arguments.inc"
    integer(int64), allocatable :: wide(:)

    ! A list of Python integers is int64, but a tensor may be int32 already.
    call read_exact_int32_list(model, key, value, status, message)
    if (status /= error_dtype) return
    call read_int64_list(model, key, wide, status, message)
    if (status == status_ok) call check_int32_range(key, wide, status, message)
    if (status == status_ok) value = int(wide, int32)
  end subroutine read_int32_list

#define SPECIFIC read_exact_int32_list
#define DTYPE int32
#define ELEMENT integer
#include "../core/attribute_list.inc"
#define SPECIFIC read_int64_list
#define DTYPE int64
#define ELEMENT integer
#include "../core/attribute_list.inc"
#define SPECIFIC read_real32_list
#define DTYPE real32
#define ELEMENT real
#include "../core/attribute_list.inc"
#define SPECIFIC read_real64_list
#define DTYPE real64
#define ELEMENT real
#include "../core/attribute_list.inc"

  recursive subroutine check_int32_range(key, values, status, message)
    character(*), intent(in) :: key
    integer(int64), intent(in) :: values(:)
    integer(status_kind), intent(inout) :: status
    character(:), allocatable, intent(inout) :: message

    if (all(values <= huge(0_int32) .and. values >= -1_int64 - huge(0_int32))) return
    status = error_dtype
    message = "Attribute '"//trim(key)//"' is too large for int32. Read it into an int64."
  end subroutine check_int32_range

end module ferrule_attributes
