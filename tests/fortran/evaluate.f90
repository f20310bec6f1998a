!> `evaluate` in the places that need a pure procedure, and what it refuses.
program evaluate
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use ferrule, only: ferrule_model
  implicit none (type, external)
  type(ferrule_model) :: net
  character(:), allocatable :: errmsg
  real(real32) :: x(3, 40), y(2, 40), expected(2, 40), same(3, 40)
  real(real64) :: wide(2, 40)
  integer :: i, stat

  do i = 1, size(x, 2)
    x(:, i) = [i, 1, 2]
    expected(:, i) = [i + 9, i - 1]
  end do
  call net%load("dense.pt")

  y = -1
  do concurrent (i=1:size(x, 2))
    call net%evaluate(x(:, i), y(:, i))
  end do
  call check(all(y == expected), "in do concurrent")
  call check(all(first_result(net, x(1, :)) == expected(1, :)), "in an elemental function")
  wide = -1
  call net%evaluate(x(:, ::2), wide(:, ::2), stat)
  call check(stat == 0 .and. all(wide(:, ::2) == expected(:, ::2)), "sections of another kind")

  call net%evaluate(x(:2, :), y, stat, errmsg)
  call check_refused(stat, errmsg, "(2, 40)", "a wrong shape")
  call net%load("dense.pt", engine="torch")
  call net%evaluate(x, y, stat, errmsg)
  call check_refused(stat, errmsg, "evaluate needs the native engine", "another engine")
  do i = 1, 2
    same = -1
    call net%load(argument(i))
    call net%evaluate(x, same, stat, errmsg)
    call check_refused(stat, errmsg, "Call forward", trim(argument(i)))
    call check(all(same == -1), "a refusal leaves the output")
  end do
  print "(a)", "done"

contains

  elemental real(real32) function first_result(model, value)
    type(ferrule_model), intent(in) :: model
    real(real32), intent(in) :: value
    real(real32) :: results(2)

    call model%evaluate([value, 1.0_real32, 2.0_real32], results)
    first_result = results(1)
  end function first_result

  include "checks.inc"

end program evaluate
