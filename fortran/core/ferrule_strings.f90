!> Text on its way to and from C.
!>
!> No function here has a deferred-length result: gfortran keeps the length of one in a static
!> variable of the caller, which threads would share.
module ferrule_strings
  use, intrinsic :: iso_c_binding, only: c_char, c_f_pointer, c_int64_t, c_loc, c_null_char, &
    c_ptr, c_size_t
  implicit none (type, external)
  private
  public :: c_string, keep_c_string, significant_length, copy_text, copy_c_string, decimal

  interface
    integer(c_size_t) function strlen(text) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: text
    end function strlen
  end interface

contains

  !> The length of a name without its padding: it ends at a NUL, and trailing blanks do not count.
  recursive pure integer function significant_length(text)
    character(*), intent(in) :: text
    integer :: nul

    nul = index(text, c_null_char)
    if (nul == 0) nul = len(text) + 1
    significant_length = len_trim(text(:nul - 1))
  end function significant_length

  !> A name as an argument for C.
  recursive pure function c_string(text)
    character(*), intent(in) :: text
    character(len(text) + 1, c_char) :: c_string
    integer :: last

    last = significant_length(text)
    c_string = text
    c_string(last + 1:last + 1) = c_null_char
  end function c_string

  !> A name as a member of a C struct: `address` lasts as long as `storage`, which must be a target.
  recursive subroutine keep_c_string(text, storage, address)
    character(*), intent(in) :: text
    character(:, c_char), allocatable, target, intent(out) :: storage
    type(c_ptr), intent(out) :: address

    storage = c_string(text)
    address = c_loc(storage)
  end subroutine keep_c_string

  !> Copies `length` bytes, which may include NUL.
  recursive subroutine copy_text(address, length, text)
    type(c_ptr), intent(in) :: address
    integer(c_int64_t), intent(in) :: length
    character(:), allocatable, intent(out) :: text
    character(kind=c_char), pointer :: bytes(:)
    integer(c_int64_t) :: i

    allocate (character(length) :: text)
    if (length == 0) return
    call c_f_pointer(address, bytes, [length])
    do i = 1, length
      text(i:i) = bytes(i)
    end do
  end subroutine copy_text

  !> Copies up to the NUL.
  recursive subroutine copy_c_string(address, text)
    type(c_ptr), intent(in) :: address
    character(:), allocatable, intent(out) :: text

    call copy_text(address, int(strlen(address), c_int64_t), text)
  end subroutine copy_c_string

  !> A number for a message, padded with blanks.
  recursive pure function decimal(number)
    integer(c_int64_t), intent(in) :: number
    character(20) :: decimal

    write (decimal, "(i0)") number
  end function decimal

end module ferrule_strings
