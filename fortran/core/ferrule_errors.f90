!> Turns a status into `stat` and `errmsg`, or into the end of the program.
!>
!> A procedure with both arguments ends in
!>
!>     call report(status, stat)
!>     if (present(errmsg)) call explain(status, errmsg)
!>
!> One call cannot do both: gfortran before 14 loses the length of a deferred-length string that
!> is passed from one optional argument to another. Failures found in Fortran bring a `message`;
!> where it is absent or unallocated, the message is C's.
module ferrule_errors
  use ferrule_c, only: ferrule_error_message, ferrule_tensor_release, handle_kind, status_kind, &
    status_ok
  use ferrule_indices, only: restate_index
  use ferrule_strings, only: copy_c_string
  implicit none (type, external)
  private
  public :: report, explain, require, require_reversed, record, discard_tensor

contains

  !> Sets `stat`; without one, a failure stops the program.
  recursive subroutine report(status, stat, message)
    integer(status_kind), value :: status
    integer, intent(out), optional :: stat
    character(*), intent(in), optional :: message

    if (present(stat)) then
      stat = status
    else if (status /= status_ok) then
      call require(status, "ferrule", message)
    end if
  end subroutine report

  !> Sets `errmsg` after a failure, and leaves it alone after a success.
  recursive subroutine explain(status, errmsg, message)
    integer(status_kind), value :: status
    character(:), allocatable, intent(inout) :: errmsg
    character(*), intent(in), optional :: message

    if (status == status_ok) return
    if (present(message)) then
      errmsg = message
    else
      call copy_c_string(ferrule_error_message(), errmsg)
      call restate_index(errmsg, reversed=.false.)
    end if
  end subroutine explain

  !> Stops the program after a failure, in the name of `caller`.
  recursive subroutine require(status, caller, message)
    integer(status_kind), value :: status
    character(*), intent(in) :: caller
    character(*), intent(in), optional :: message
    character(:), allocatable :: text

    if (status == status_ok) return
    call explain(status, text, message)
    ! A stop code needs no unit, so it also works in a function inside the caller's own `write`.
    text = caller//": "//text
    error stop text
  end subroutine require

  !> The same for a call on tensors, whose axes are those of the caller's arrays reversed.
  recursive subroutine require_reversed(status, caller)
    integer(status_kind), value :: status
    character(*), intent(in) :: caller
    character(:), allocatable :: text

    if (status == status_ok) return
    call copy_c_string(ferrule_error_message(), text)
    call restate_index(text, reversed=.true.)
    call require(status, caller, text)
  end subroutine require_reversed

  !> Keeps C's message for a failure that has none yet: it lasts only until the next call.
  recursive subroutine record(status, message)
    integer(status_kind), value :: status
    character(:), allocatable, intent(inout) :: message

    if (.not. allocated(message)) call explain(status, message)
  end subroutine record

  !> Releases a temporary tensor without hiding an earlier failure.
  recursive subroutine discard_tensor(tensor, status, message)
    integer(handle_kind), intent(inout) :: tensor
    integer(status_kind), intent(inout) :: status
    character(:), allocatable, intent(inout) :: message
    integer(status_kind) :: released

    call record(status, message)
    released = ferrule_tensor_release(tensor)
    if (status == status_ok) status = released
  end subroutine discard_tensor

end module ferrule_errors
