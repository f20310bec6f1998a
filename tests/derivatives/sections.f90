!> Derivatives from Fortran: kinds, sections, axis orders and views. The argument is the engine.
!> bilinear.pt gives y1 = x1 * x2 and y2 = x3**2; pair.pt gives p = a * b and q = a + 2 * b.
program sections
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use ferrule, only: ferrule_model, ferrule_view
  implicit none (type, external)

  type(ferrule_model) :: net
  character(:), allocatable :: errmsg
  real(real64) :: x(3, 4), y(2, 4), expected(2, 3, 4)
  integer :: stat, i

  x = reshape([(i, i=1, 12)], shape(x))
  y = reshape([(x(1, i)*x(2, i), x(3, i)**2, i=1, 4)], shape(y))
  expected = 0
  expected(1, 1, :) = x(2, :)
  expected(1, 2, :) = x(1, :)
  expected(2, 3, :) = 2*x(3, :)
  call net%load("bilinear.pt", engine=argument(1))
  do i = 1, 2
    call plain_arrays()
    call kinds_and_sections()
    call refusals()
  end do
  call same_axes()
  call tensors()
  call views()
  call net%release()
  call check(live_handles() == 0, "no handle is left")
  print "(a)", "done"

contains

  include "../fortran/checks.inc"

  subroutine plain_arrays()
    real(real64) :: jacobian(2, 3, 4), dy(2, 4), slope(3, 4), found(2, 4), one(2, 3)

    call net%jacobian(x, jacobian)
    call check(all(jacobian == expected), "jacobian(i, j, row) is dy(i, row) / dx(j, row)")
    call check(net%engine() == argument(1), "it ran on the engine that was asked for")
    call net%jacobian(x(:, 2), one)
    call check(all(one == expected(:, :, 2)), "one point gives one matrix")
    call net%tangent(x, x, dy)
    call check(all(dy == 2*y), "a quadratic's tangent along x is twice its value")
    found = 0
    call net%tangent(x, x, dy, y=found)
    call check(all(dy == 2*y) .and. all(found == y), "tangent gives y")
    found = 0
    call net%jacobian(x, jacobian, y=found)
    call check(all(jacobian == expected) .and. all(found == y), "jacobian gives y")
    found = 0
    call net%gradient(x, 0*y + 1, slope, y=found)
    call check(all(slope == sum(expected, 1)) .and. all(found == y), "gradient gives y")
  end subroutine plain_arrays

  subroutine kinds_and_sections()
    real(real32) :: narrow(4, 5, 8), dy(2, 4)
    real(real64) :: moved(3, 4)

    narrow = -1
    call net%jacobian(x(:, 4:1:-1), narrow(::2, 2:4, 8:2:-2))
    call check(all(narrow(::2, 2:4, 2::2) == expected), "a real32 section takes a Jacobian")
    call check(count(narrow /= -1) == size(expected), "nothing beside the section changes")
    call net%tangent(real(x, real32), real(x, real32), dy)
    call check(all(dy == 2*y), "all in real32")
    moved = x
    call net%tangent(x, moved, moved(:2, :))
    call check(all(moved(:2, :) == 2*y), "a tangent may overwrite its direction")
  end subroutine kinds_and_sections

  subroutine refusals()
    real(real64) :: swapped(3, 2, 4), dy(2, 4)

    swapped = -1
    call net%jacobian(x, swapped, stat=stat, errmsg=errmsg)
    call check_refused(stat, errmsg, "the Jacobian has (2, 3, 4)", "a transposed Jacobian")
    call check(all(swapped == -1), "a refused call writes nothing")
    dy = -1
    call net%tangent(x, x, dy, y=swapped(:, :, 1), stat=stat, errmsg=errmsg)
    call check_refused(stat, errmsg, "output 1 has Fortran shape (3, 2)", "a wrong y")
    call check(all(dy == -1), "a wrong y keeps the tangent from being written")
  end subroutine refusals

  subroutine same_axes()
    real(real64) :: jacobian(4, 2, 3)

    call net%load("bilinear.pt", engine=argument(1), axes="same")
    call net%jacobian(transpose(x), jacobian)
    call check(all(jacobian == reshape(expected, [4, 2, 3], order=[2, 3, 1])), &
      "with axes=same it is jacobian(row, i, j)")
  end subroutine same_axes

  !> transposed.pt gives p(j, i) = f(i, j)**2 / 2.
  subroutine tensors()
    real(real64) :: f(2, 3, 2), full(3, 2, 2, 3, 2), wanted(3, 2, 2, 3, 2), matrix(6, 6, 2)
    integer :: j, k

    f = reshape(x, shape(f))
    wanted = 0
    do concurrent(k=1:2, j=1:3)
      wanted(j, k, k, j, :) = f(k, j, :)
    end do
    call net%load("transposed.pt", engine=argument(1))
    call net%jacobian(f, full)
    call check(all(full == wanted), "the result's indices come before the input's")
    call net%jacobian(f, matrix)
    call check(all(matrix == reshape(wanted, shape(matrix))), "or both are merged into a matrix")
  end subroutine tensors

  subroutine views()
    real(real64), target :: a(1, 4), b(1, 4), p(1, 4), q(1, 4), blocks(1, 1, 4, 4), dp(1, 4)

    a = x(:1, :)
    b = x(3:, :)
    call net%load("pair.pt", engine=argument(1))
    call net%jacobian([ferrule_view(a), ferrule_view(b)], [ferrule_view(blocks(:, :, :, 1)), &
      ferrule_view(blocks(:, :, :, 2)), ferrule_view(blocks(:, :, :, 3)), &
      ferrule_view(blocks(:, :, :, 4))], y=[ferrule_view(p), ferrule_view(q)])
    call check(all(blocks(1, :, :, 1) == b) .and. all(blocks(1, :, :, 2) == a) .and. &
      all(blocks(:, :, :, 3) == 1) .and. all(blocks(:, :, :, 4) == 2), "each result by each input")
    call check(all(p == a*b) .and. all(q == a + 2*b), "views take y")
    call net%jacobian([ferrule_view(b, "b"), ferrule_view(a, "a")], &
      [ferrule_view(blocks(:, :, :, 1), "output_0/b")])
    call check(all(blocks(1, :, :, 1) == a), "a key names one pair")
    call net%tangent([ferrule_view(a), ferrule_view(b, "b")], [ferrule_view(b, "b")], &
      [ferrule_view(dp, "output_0")])
    call check(all(dp == a*b), "keys choose a direction and a tangent")
    call net%gradient([ferrule_view(a), ferrule_view(b)], [ferrule_view(b, "output_1")], &
      [ferrule_view(dp)], y=[ferrule_view(q, "output_0")])
    call check(all(dp == b) .and. all(q == a*b), "a gradient of one result, and another as y")
    call net%jacobian([ferrule_view(a), ferrule_view(b)], [ferrule_view(blocks(:, :, :, 1))], &
      stat=stat, errmsg=errmsg)
    call check_refused(stat, errmsg, "result/input", "too few Jacobians")
  end subroutine views

end program sections
