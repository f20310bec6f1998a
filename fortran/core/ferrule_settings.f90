!> Collects optional arguments as the C interface's list of settings.
module ferrule_settings
  use, intrinsic :: iso_c_binding, only: c_char, c_loc, c_null_char, c_null_ptr
  use, intrinsic :: iso_fortran_env, only: real64
  use ferrule_strings, only: significant_length
  use ferrule_training_c, only: c_setting
  implicit none (type, external)
  private
  public :: setting_list

  !> Each `add` does nothing if its value is absent.
  type :: setting_list
    private
    character(:, c_char), allocatable :: texts  !! Each key and then its text, both ending in NUL.
    real(real64), allocatable :: numbers(:)
  contains
    procedure :: add_text, add_real, add_integer, add_flag, add_list, describe
  end type setting_list

contains

  recursive subroutine append(self, key, number, text)
    class(setting_list), intent(inout) :: self
    character(*), intent(in) :: key, text
    real(real64), intent(in) :: number

    if (.not. allocated(self%numbers)) then
      allocate (self%numbers(0))
      self%texts = ""
    end if
    self%numbers = [self%numbers, number]
    self%texts = self%texts//key//c_null_char//text//c_null_char
  end subroutine append

  !> A blank text means the default.
  recursive subroutine add_text(self, key, value)
    class(setting_list), intent(inout) :: self
    character(*), intent(in) :: key
    character(*), intent(in), optional :: value
    integer :: length

    if (.not. present(value)) return
    length = significant_length(value)
    if (length > 0) call append(self, key, 0.0_real64, value(:length))
  end subroutine add_text

  recursive subroutine add_real(self, key, value)
    class(setting_list), intent(inout) :: self
    character(*), intent(in) :: key
    real(real64), intent(in), optional :: value

    if (present(value)) call append(self, key, value, "")
  end subroutine add_real

  recursive subroutine add_integer(self, key, value)
    class(setting_list), intent(inout) :: self
    character(*), intent(in) :: key
    integer, intent(in), optional :: value

    if (present(value)) call append(self, key, real(value, real64), "")
  end subroutine add_integer

  recursive subroutine add_flag(self, key, value)
    class(setting_list), intent(inout) :: self
    character(*), intent(in) :: key
    logical, intent(in), optional :: value

    if (present(value)) call append(self, key, merge(1.0_real64, 0.0_real64, value), "")
  end subroutine add_flag

  recursive subroutine add_list(self, key, values)
    class(setting_list), intent(inout) :: self
    character(*), intent(in) :: key
    real(real64), intent(in) :: values(:)
    integer :: i

    do i = 1, size(values)
      call append(self, key, values(i), "")
    end do
  end subroutine add_list

  !> The settings point into `self`, which must be a target.
  recursive subroutine describe(self, settings)
    class(setting_list), intent(in), target :: self
    type(c_setting), allocatable, intent(out) :: settings(:)
    integer :: i, key, text

    if (.not. allocated(self%numbers)) then
      allocate (settings(0))
      return
    end if
    allocate (settings(size(self%numbers)))
    key = 1
    do i = 1, size(settings)
      text = key + index(self%texts(key:), c_null_char)
      settings(i) = c_setting(c_loc(self%texts(key:key)), self%numbers(i), c_null_ptr)
      if (self%texts(text:text) /= c_null_char) settings(i)%text = c_loc(self%texts(text:text))
      key = text + index(self%texts(text:), c_null_char)
    end do
  end subroutine describe

end module ferrule_settings
