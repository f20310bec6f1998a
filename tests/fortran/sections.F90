!> Every way to name an array, as input and as output. Each argument is a model that doubles three
!> features. Results are exact, so that a neighbouring element never passes for the right one.
program sections
  use, intrinsic :: iso_fortran_env, only: int8, real32, real64
  use ferrule, only: ferrule_model, ferrule_view
  implicit none (type, external)

  !> Its size is no multiple of 8, nor is `t` its first component.
  type :: cell
    real(real32) :: before = -1, t = 0, after = -2
    integer(int8) :: flag = 7
    real(real32) :: wind(3) = -3
  end type cell

  type :: column
    real(real32), allocatable :: q(:, :)
    real(real32), pointer :: p(:, :) => null()
  end type column

  !> gfortran miscompiles components in the modules' standard form, which is not meant for it.
#if defined(__GFORTRAN__) && defined(FERRULE_STANDARD_FORTRAN)
  logical, parameter :: loses_components = .true.
#else
  logical, parameter :: loses_components = .false.
#endif

  real(real32), parameter :: blank = -99
  real(real32), parameter :: values(3, 4) = reshape([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12], [3, 4])
  type(ferrule_model) :: net
  integer :: model

  do model = 1, command_argument_count()
    call net%load(argument(model))
    call strided_and_reversed()
    if (.not. loses_components) then
      call components()
      call components_of_allocatables()
      call pointers_to_components()
    end if
    call expressions()
    call other_storage()
    call soil_the_stack()
    call allocated_by_the_library(values, 4)
    call overlap()
    call empty()
  end do
  call net%release()
  print "(a)", "done"

contains

  include "checks.inc"

  subroutine strided_and_reversed()
    real(real32), target :: a(10), b(10), expected(10), q(5, 6), r(5, 6), expected_r(5, 6)
    real(real64), target :: wide(6, 8), expected_wide(6, 8)
    integer :: i, ncol

    a = [(i, i=1, 10)]
    expected = blank
    expected(9:1:-4) = 2*a(1:5:2)
    b = blank
    call net%forward(a(1:5:2), b(9:1:-4))
    call check(all(b == expected), "a strided input and a reversed output")
    b = blank
    call net%forward([ferrule_view(a(1:5:2))], [ferrule_view(b(9:1:-4))])
    call check(all(b == expected), "the same through views")
    call check(all(a == [(i, i=1, 10)]), "the input is unchanged")

    ncol = 3
    q = reshape([(i, i=1, 30)], [5, 6])
    expected_r = blank
    expected_r(2:ncol + 1, :) = 2*q(:ncol, :)
    r = blank
    call net%forward(q(:ncol, :), r(2:ncol + 1, :))
    call check(all(r == expected_r), "leading sections")
    r = blank
    call net%forward([ferrule_view(q(:ncol, :))], [ferrule_view(r(2:ncol + 1, :))])
    call check(all(r == expected_r), "leading sections through views")

    expected_wide = blank
    expected_wide(2:6:2, 8:1:-2) = 2*q(3:1:-1, 6:3:-1)
    wide = blank
    call net%forward(q(3:1:-1, 6:3:-1), wide(2:6:2, 8:1:-2))
    call check(all(wide == expected_wide), "reversed axes, into the other kind")
    b = blank
    call net%forward(q(2, 2:6:2), b(:3))
    call check(all(b(:3) == 2*q(2, 2:6:2)) .and. all(b(4:) == blank), "a row of a matrix")
  end subroutine strided_and_reversed

  logical function only_t_changed(cells)
    type(cell), intent(in) :: cells(:, :)

    only_t_changed = all(cells%before == -1) .and. all(cells%after == -2) .and. all(cells%flag == 7)
  end function only_t_changed

  subroutine components()
    type(cell), target :: cells(3, 4), results(3, 4)
    class(cell), allocatable, target :: polymorphic(:, :)
    complex(real32), target :: z(3, 4)
    real(real32), target :: y(3, 4)

    cells%t = values
    call net%forward(cells%t, results%t)
    call check(all(results%t == 2*values) .and. only_t_changed(results), "cells%t")
    results%t = 0
    call net%forward([ferrule_view(cells%t)], [ferrule_view(results%t)])
    call check(all(results%t == 2*values) .and. only_t_changed(results), "views of cells%t")
    call check(all(cells%t == values) .and. only_t_changed(cells), "the cells are unchanged")

    results%t = 0
    call net%forward(cells(3:1:-1, 2:4:2)%t, results(:, 1:2)%t)
    call check(all(results(:, 1:2)%t == 2*values(3:1:-1, 2:4:2)) .and. &
      all(results(:, 3:)%t == 0), "a section of cells%t")
    results%t = 0
    call net%forward([ferrule_view(cells(3:1:-1, 2:4:2)%t)], [ferrule_view(results(:, 3:)%t)])
    call check(all(results(:, 3:)%t == 2*values(3:1:-1, 2:4:2)) .and. &
      all(results(:, :2)%t == 0), "views of a section of cells%t")

    cells%wind(2) = 10*values
    call net%forward(cells%wind(2), y)
    call check(all(y == 20*values), "cells%wind(2)")
    call net%forward([ferrule_view(cells%wind(2))], [ferrule_view(results%wind(3))])
    call check(all(results%wind(3) == 20*values) .and. all(results%wind(2) == -3), &
      "views of cells%wind(2)")

    allocate (polymorphic, source=cells)
    y = 0
    call net%forward(polymorphic%t, y)
    call check(all(y == 2*values), "a component of a polymorphic array")
    y = 0
    call net%forward([ferrule_view(polymorphic(:, :)%t)], [ferrule_view(y)])
    call check(all(y == 2*values), "a view of a component of a polymorphic array")

    z = cmplx(values, -values, real32)
    ! The first form crashes gfortran 12, and the second ifx.
#ifdef __INTEL_COMPILER
    call net%forward(z%im, y)
#else
    call net%forward([ferrule_view(z%im)], [ferrule_view(y)])
#endif
    call check(all(y == -2*values), "an imaginary part")
  end subroutine components

  !> Views name the axes, as the manual says: gfortran miscompiles ferrule_view(cells%t) here.
  subroutine components_of_allocatables()
    type(cell), allocatable, target :: cells(:, :), results(:, :)

    allocate (cells(3, 4), results(3, 4))
    cells%t = values
    call net%forward(cells%t, results%t)
    call check(all(results%t == 2*values) .and. only_t_changed(results), "allocatable cells%t")
    results%t = 0
    call net%forward([ferrule_view(cells(:, :)%t)], [ferrule_view(results(:, :)%t)])
    call check(all(results%t == 2*values) .and. only_t_changed(results), "views of cells(:, :)%t")
    call check(all(cells%t == values) .and. only_t_changed(cells), "those cells are unchanged")
  end subroutine components_of_allocatables

  subroutine pointers_to_components()
    type(cell), target :: cells(3, 4), results(3, 4)
    type(column) :: state
    real(real32), pointer :: x(:, :), y(:, :)

    cells%t = values
    x => cells%t
    y => results%t
    call net%forward(x, y)
    call check(all(results%t == 2*values) .and. only_t_changed(results), "pointers to cells%t")
    results%t = 0
    state%p => cells%t
    call net%forward([ferrule_view(state%p)], [ferrule_view(y)])
    call check(all(results%t == 2*values) .and. only_t_changed(results), "views of such pointers")
    results%t = 0
    call through_pointer_arguments(x, y)
    call check(all(results%t == 2*values) .and. only_t_changed(results), "passed-on pointers")
    results%t = 0
    associate (t => cells%t, tendency => results%t)
      call net%forward(t, tendency)
    end associate
    call check(all(results%t == 2*values) .and. only_t_changed(results), "associate names")
  end subroutine pointers_to_components

  subroutine through_pointer_arguments(x, y)
    real(real32), pointer, intent(in) :: x(:, :), y(:, :)

#if defined(__GFORTRAN__) && __GNUC__ > 12
    character(:), allocatable :: errmsg
    integer :: stat

    call net%forward(x, y, stat, errmsg)
    call check_refused(stat, errmsg, "ferrule_view", "pointers whose strides are in doubt")
    call net%forward([ferrule_view(x)], [ferrule_view(y)])
#else
    call net%forward(x, y)
#endif
  end subroutine through_pointer_arguments

  function allocatable_values() result(x)
    real(real32), allocatable :: x(:, :)

    x = values
  end function allocatable_values

  function automatic_values(n) result(x)
    integer, intent(in) :: n
    real(real64) :: x(3, n)

    x = values(:, :n)
  end function automatic_values

  subroutine expressions()
    real(real32) :: a(3, 4), turned(4, 3), flat(12), eye(4, 4), y(3, 4), v(3)
    integer :: i

    a = values
    turned = transpose(a)
    flat = reshape(a, [12])
    eye = reshape([(merge(1, 0, mod(i, 5) == 1), i=1, 16)], [4, 4])
    call net%forward(2*a, y)
    call check(all(y == 4*values), "2*a")
    call net%forward(values, y)
    call check(all(y == 2*values), "a constant")
    call net%forward(transpose(-turned), y)
    call check(all(y == -2*values), "transpose of an expression")
    call net%forward(transpose(turned), y)
    call check(all(y == 2*values), "transpose")
    call net%forward(reshape(3*flat, [3, 4]), y)
    call check(all(y == 6*values), "reshape")
    call net%forward(matmul(a, eye), y)
    call check(all(y == 2*values), "matmul")
    call net%forward(spread(a(:, 2), 2, 4), y)
    call check(all(y == 2*spread(values(:, 2), 2, 4)), "spread")
    call net%forward(cshift(a, 1, 2), y)
    call check(all(y == 2*values(:, [2, 3, 4, 1])), "cshift")
    call net%forward(a([3, 1, 2], :), y)
    call check(all(y == 2*values([3, 1, 2], :)), "a vector subscript")
    call net%forward(allocatable_values(), y)
    call check(all(y == 2*values), "an allocatable function result")
    call net%forward(-automatic_values(4), y)
    call check(all(y == -2*values), "an expression of a function result")
    call net%forward(automatic_values(4), y)
    call check(all(y == 2*values), "an automatic function result")
    call net%forward(sum(a, 2), v)
    call check(all(v == [44, 52, 60]), "sum along an axis")
    call net%forward(pack(a, a > 9), v)
    call check(all(v == [20, 22, 24]), "pack")
    call net%forward([a(1, 1), 5.0_real32, a(3, 4)], v)
    call check(all(v == [2, 10, 24]), "an array constructor")
    call net%forward(transfer(a(:, 2), v), v)
    call check(all(v == [8, 10, 12]), "transfer")
  end subroutine expressions

  subroutine other_storage()
    real(real32), allocatable, target :: shifted(:, :), assigned(:, :), moved(:, :), flat(:)
    real(real32), allocatable, target :: from_library(:, :), sourced(:, :)
    real(real32), pointer :: remapped(:, :)
    real(real32), target :: y(-1:1, 0:3)
    type(column), target :: state, copy

    allocate (shifted(0:2, -5:-2))
    shifted(:, :) = values
    call check_both_forms(shifted, "lower bounds other than 1")
    call net%forward(shifted, y)
    call check(all(y == 2*values), "an allocatable whose last upper bound is negative")
    assigned = shifted
    call move_alloc(assigned, moved)
    y = 0
    call net%forward(moved, y)
    call check(all(y == 2*values), "allocated by assignment, then moved")
    flat = pack(moved, .true.)
    from_library = reshape(flat, [3, 4])
    y = 0
    call net%forward(from_library, y)
    call check(all(y == 2*values), "allocated by an intrinsic")
    y = 0
    call net%forward([ferrule_view(from_library)], [ferrule_view(y)])
    call check(all(y == 2*values), "a view of an array allocated by an intrinsic")
    allocate (sourced, source=moved)
    y = 0
    call net%forward([ferrule_view(sourced)], [ferrule_view(y)])
    call check(all(y == 2*values), "a view of an array allocated from a source")
    remapped(1:3, 1:4) => flat
    y = 0
    call net%forward(remapped, y)
    call check(all(y == 2*values), "a remapped pointer")
    y = 0
    call net%forward([ferrule_view(remapped)], [ferrule_view(y)])
    call check(all(y == 2*values), "a view of a remapped pointer")

    state = column(values)
    copy = state
    call net%forward(state%q, copy%q)
    call check(all(copy%q == 2*values), "allocatable components")
    call net%forward([ferrule_view(copy%q)], [ferrule_view(state%q)])
    call check(all(state%q == 4*values), "views of allocatable components")
    call with_explicit_shape(moved, 4)
  end subroutine other_storage

  !> Also the manual's recipe for an array that is not a target.
  subroutine check_both_forms(x, what)
    real(real32), intent(in), target :: x(:, :)
    character(*), intent(in) :: what
    real(real32), target :: y(3, 4), z(3, 4)

    call net%forward(x, y)
    call net%forward([ferrule_view(x)], [ferrule_view(z)])
    call check(all(y == 2*values) .and. all(z == 2*values), what)
  end subroutine check_both_forms

  subroutine with_explicit_shape(x, n)
    integer, intent(in) :: n
    real(real32), intent(in) :: x(3, n)
    real(real32) :: y(3, n)

    call net%forward(x, y)
    call check(all(y == 2*values), "explicit-shape and automatic arrays")
    call check_both_forms(x, "an array that is a target only in the callee")
  end subroutine with_explicit_shape

  subroutine soil_the_stack()
    integer(int8), volatile :: rubbish(20000)

    rubbish = 85
  end subroutine soil_the_stack

  function doubled_by_the_library(a) result(x)
    real(real32), intent(in) :: a(:, :)
    real(real32), allocatable :: x(:, :)

    x = sum(spread(a, 3, 2), 3)
  end function doubled_by_the_library

  !> Where its library allocates an array, gfortran leaves the descriptor's element spacing unset.
  subroutine allocated_by_the_library(a, n)
    real(real32), intent(in) :: a(:, :)
    integer, intent(in) :: n
    real(real32), allocatable :: x(:, :), y(:, :)
    real(real32), allocatable, save :: zeroed(:, :)  ! Its spacing is 0 rather than rubbish.
    real(real32), allocatable, target :: moved(:, :), z(:, :)
    type(column), target :: state
    integer :: stat

    x = reshape(a, [3, n])
    y = spread(a(:, 1), 2, n)
    call net%forward(x, y)
    call check(all(y == 2*values), "arrays that the library allocated")
    call net%forward(x(:, 2:), y(:, :3))
    call check(all(y(:, :3) == 2*values(:, 2:)), "sections of them")
    call net%forward(doubled_by_the_library(a), y)
    call check(all(y == 4*values), "a function result that the library allocated")
    call check_both_forms(x, "such an array, passed on")
    zeroed = reshape(a, [3, n])
    call move_alloc(zeroed, moved)
    z = y
    call net%forward([ferrule_view(moved)], [ferrule_view(z)], stat)
#if defined(__GFORTRAN__) && __GNUC__ > 12
    call check(stat /= 0, "a view of such an array, moved into a target, is refused")
#else
    call check(stat == 0 .and. all(z == 2*values), "a view of such an array, moved into a target")
#endif
    state%q = reshape(a, [3, n])
    z = 0
    call net%forward([ferrule_view(state%q)], [ferrule_view(z)])
    call check(all(z == 2*values), "a view of such a component")
  end subroutine allocated_by_the_library

  subroutine overlap()
    real(real32), target :: a(3, 4)

    a = values
    call net%forward([ferrule_view(a(:, :3))], [ferrule_view(a(:, 2:))])
    call check(all(a(:, 2:) == 2*values(:, :3)), "an output that overlaps the input")
  end subroutine overlap

  subroutine empty()
    real(real32), target :: x(3, 4), y(3, 4)
    real(real32), allocatable :: none(:, :)
    integer :: stat, n

    x = values
    y = blank
    n = 0
    call net%forward(x(:, :n), y(:, :n), stat=stat)
    call check(stat == 0 .and. all(y == blank), "an empty batch")
    call net%forward([ferrule_view(x(:, 3:n + 1))], [ferrule_view(y(:, 4:n))], stat=stat)
    call check(stat == 0 .and. all(y == blank), "views of empty sections with crossed bounds")
    allocate (none(3, 0:-1))
    call net%forward(x(:, :n), none, stat=stat)
    call check(stat == 0, "an empty array whose upper bound is -1")
  end subroutine empty

end program sections
