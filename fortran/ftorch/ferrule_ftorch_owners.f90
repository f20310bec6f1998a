!> Ties a handle to the life of a Fortran variable.
!>
!> Each type of `ftorch` has an allocatable `owner`, and no finaliser of its own. gfortran 12 does
!> not finalise the result of a function, but it does deallocate its components, and so the
!> temporaries of an expression go. Intrinsic assignment and array constructors copy an owner
!> without telling it, so it knows its own address: a copy releases nothing when it ends.
module ferrule_ftorch_owners
  use, intrinsic :: iso_c_binding, only: c_associated, c_f_pointer, c_int, c_loc, c_null_ptr, c_ptr
  use ferrule_autograd_c, only: ferrule_optimizer_release
  use ferrule_c, only: c_array, ferrule_model_release, ferrule_tensor_release, handle_kind, &
    null_handle, status_kind
  use ferrule_errors, only: require
  implicit none (type, external)
  private
  public :: owner, renew, empty, original_of, handle_of
  public :: holds_nothing, holds_tensor, holds_model, holds_optimizer

  integer, parameter :: holds_nothing = 0, holds_tensor = 1, holds_model = 2, holds_optimizer = 3

  type :: owner
    type(c_ptr) :: home = c_null_ptr  !! Where the original is.
    integer(handle_kind) :: handle = null_handle
    integer :: content = holds_nothing
    !> The rest is for tensors. One that only wraps an array has no handle: that would cost more
    !> than running a small network.
    integer(c_int) :: cuda_device = -1  !! Where it is computed with, or -1 for the host.
    type(c_array) :: array
  contains
    final :: finalise
  end type owner

contains

  !> Elemental because gfortran passes a descriptor to a scalar finaliser of this type.
  recursive impure elemental subroutine finalise(self)
    type(owner), intent(inout), target :: self
    integer(status_kind) :: ignored

    ! The program may have deleted a copy instead.
    if (self%handle /= null_handle .and. is_original(self)) ignored = release(self)
    self%home = c_null_ptr
  end subroutine finalise

  recursive logical function is_original(self)
    type(owner), intent(in), target :: self

    is_original = c_associated(self%home, c_loc(self))
  end function is_original

  recursive integer(status_kind) function release(self) result(status)
    type(owner), intent(inout) :: self

    select case (self%content)
    case (holds_model)
      status = ferrule_model_release(self%handle)
    case (holds_optimizer)
      status = ferrule_optimizer_release(self%handle)
    case default
      status = ferrule_tensor_release(self%handle)
    end select
  end function release

  !> Makes `self` the original owner of `handle`, in place of what it had. `p` is the component by
  !> which FTorch's programs tell whether a variable is live.
  recursive subroutine renew(self, p, content, handle)
    type(owner), allocatable, intent(inout), target :: self
    type(c_ptr), intent(out) :: p
    integer, value :: content
    integer(handle_kind), value :: handle

    if (.not. allocated(self)) then
      allocate (self)
    else if (self%handle /= null_handle) then
      call finalise(self)
    end if
    self%home = c_loc(self)
    p = self%home
    self%handle = handle
    self%content = content
  end subroutine renew

  !> Releases the handle, also through a copy. The owner stays, for a time loop to use again.
  recursive subroutine empty(self, p, caller)
    type(owner), allocatable, intent(inout) :: self
    type(c_ptr), intent(out) :: p
    character(*), intent(in) :: caller

    p = c_null_ptr
    if (.not. allocated(self)) return
    if (self%handle /= null_handle) call require(release(self), caller)
    self%content = holds_nothing
  end subroutine empty

  !> The tensor that `self` is a copy of, or else `self`, which then becomes an original.
  recursive function original_of(self) result(original)
    type(owner), intent(inout), target :: self
    type(owner), pointer :: original

    call c_f_pointer(self%home, original)
    if (is_original(original) .and. original%content == holds_tensor) then
      if (c_associated(original%array%data, self%array%data)) return
    end if
    self%home = c_loc(self)
    original => self
  end function original_of

  recursive pure integer(handle_kind) function handle_of(self) result(handle)
    type(owner), allocatable, intent(in) :: self

    handle = null_handle
    if (allocated(self)) handle = self%handle
  end function handle_of

end module ferrule_ftorch_owners
