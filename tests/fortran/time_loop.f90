!> A time loop and threads, on a model that triples two features. The second argument is a model
!> with 4 MB of weights, to load again and again.
program time_loop
  use, intrinsic :: iso_fortran_env, only: int64, real32
  use ferrule, only: ferrule_model, ferrule_view
  implicit none (type, external)
  type(ferrule_model) :: net
  integer(int64) :: before
  integer :: wrong, column

  call net%load(argument(1), engine="native")
  wrong = 0
  !$omp parallel do num_threads(4) reduction(+:wrong)
  do column = 1, 40000
    if (.not. step_is_right(column)) wrong = wrong + 1
  end do
  call check(wrong == 0, "threads get their own results, text and messages")

  before = resident_pages()
  do column = 1, 200000
    if (.not. step_is_right(column)) wrong = wrong + 1
  end do
  ! The smallest leak, of 32 bytes a step, would be 1,500 pages.
  call check(resident_pages() - before < 200 .and. wrong == 0, "memory stays flat")

  call reload(6)
  before = resident_pages()
  call reload(30)
  ! A leak of the weights would be 30,000 pages.
  call check(resident_pages() - before < 10000, "loading again and again stays flat")
  call check(live_handles() == 1, "handles stay flat")
  print "(a)", "done"

contains

  include "checks.inc"

  subroutine reload(times)
    integer, intent(in) :: times
    integer :: i

    do i = 1, times
      if (mod(i, 3) == 0) call net%release()
      call net%load(argument(2), engine=merge("native", "torch ", mod(i, 2) == 0))
    end do
  end subroutine reload

  logical function step_is_right(n)
    integer, intent(in) :: n
    character(*), parameter :: facts(2) = [character(6) :: "engine", "device"]
    character(*), parameter :: answers(2) = [character(6) :: "native", "cpu"]
    real(real32), target :: x(2), y(2), z(2), too_long(9)
    character(:), allocatable :: text, errmsg
    integer :: stat, extent

    x = [n, -n]
    call net%forward(x, y)
    call net%forward([ferrule_view(y)], [ferrule_view(z, key="output")])
    call net%info(facts(1 + mod(n, 2)), text)
    extent = 3 + mod(n, 7)
    call net%forward(x, too_long(:extent), stat, errmsg)
    step_is_right = all(z == 9*x) .and. text == answers(1 + mod(n, 2)) .and. stat /= 0 .and. &
      index(errmsg, "("//achar(iachar("0") + extent)//")") > 0
  end function step_is_right

  integer(int64) function resident_pages()
    integer(int64) :: total
    integer :: unit

    open (newunit=unit, file="/proc/self/statm", action="read")
    read (unit, *) total, resident_pages
    close (unit)
  end function resident_pages

end program time_loop
