! Helpers for the test programs, included after `contains`. Each check prints one line.

subroutine check(passed, behaviour)
  logical, intent(in) :: passed
  character(*), intent(in) :: behaviour

  print "(a, 1x, a)", merge("pass", "FAIL", passed), behaviour
end subroutine check

!> Checks that a call was refused, with a message that holds `words`.
subroutine check_refused(stat, errmsg, words, behaviour)
  integer, intent(in) :: stat
  character(:), allocatable, intent(inout) :: errmsg
  character(*), intent(in) :: words, behaviour

  if (.not. allocated(errmsg)) errmsg = ""
  call check(stat /= 0 .and. index(errmsg, words) > 0, behaviour//": "//errmsg)
  deallocate (errmsg)
end subroutine check_refused

function argument(position)
  integer, intent(in) :: position
  character(1024) :: argument

  call get_command_argument(position, argument)
end function argument

integer function live_handles()
  use, intrinsic :: iso_c_binding, only: c_int32_t, c_int64_t
  interface
    integer(c_int32_t) function ferrule_handle_count(total) bind(c)
      import
      integer(c_int64_t), intent(out) :: total
    end function ferrule_handle_count
  end interface
  integer(c_int64_t) :: total

  if (ferrule_handle_count(total) /= 0) error stop "ferrule_handle_count failed"
  live_handles = int(total)
end function live_handles
