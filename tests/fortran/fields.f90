!> fields FOLDER: a cell has the same bits in any tile and layout, and a column in any batch.
!>
!> The bundle "first" maps 3 channels to 2 and loses 4 cells on each side, "last" is the same
!> network behind a permutation, and "column" maps 5 inputs to 2 on each level.
program fields
  use, intrinsic :: iso_fortran_env, only: int32, real32
  use ferrule, only: ferrule_model
  implicit none (type, external)
  integer, parameter :: nx = 70, ny = 44, halo = 4
  real(real32) :: x(1 - halo:nx + halo, 1 - halo:ny + halo, 3, 1), whole(nx, ny, 2, 1)
  type(ferrule_model) :: net
  integer :: unit

  open (newunit=unit, file=path("field.in"), access="stream", action="read")
  read (unit) x
  close (unit)
  call net%load(path("first.fpef"), engine="native", threads=1)
  call net%forward(x, whole)
  open (newunit=unit, file=path("field.out"), access="stream", action="write")
  write (unit) whole
  close (unit)

  call tiles(2, 2)
  call tiles(6, 44)
  call tiles(70, 4)
  call tiles(34, 18)
  call layouts()
  call columns()
  print "(a)", "done"

contains

  include "checks.inc"

  function path(name)
    character(*), intent(in) :: name
    character(:), allocatable :: path

    path = trim(argument(1))//"/"//name
  end function path

  logical function same_bits(found, expected)
    real(real32), intent(in) :: found(:), expected(:)

    same_bits = all(transfer(found, [0_int32]) == transfer(expected, [0_int32]))
  end function same_bits

  !> Sections with their halos go in, and sections of the result come out.
  subroutine tiles(width, height)
    integer, intent(in) :: width, height
    real(real32) :: y(nx, ny, 2, 1)
    integer :: i, j
    character(16) :: label

    y = -1
    do j = 1, ny, height
      do i = 1, nx, width
        associate (right => min(i + width - 1, nx), top => min(j + height - 1, ny))
          call net%forward(x(i - halo:right + halo, j - halo:top + halo, :, :), &
            y(i:right, j:top, :, :))
        end associate
      end do
    end do
    write (label, "(i0, a, i0)") width, "x", height
    call check(same_bits([y], [whole]), "tiles of "//trim(label)//" have the whole field's bits")
  end subroutine tiles

  subroutine layouts()
    real(real32), allocatable :: u(:, :, :, :), y(:, :, :, :)
    type(ferrule_model) :: other
    integer, parameter :: mx = nx + 2*halo, my = ny + 2*halo

    call other%load(path("first.fpef"), engine="native", threads=2)
    u = reshape([x, x], [mx, my, 3, 2])
    allocate (y(nx, ny, 2, 2))
    call other%forward(u, y)
    call check(same_bits([y], [whole, whole]), "so has each of a batch, on two threads")

    call other%load(path("first.fpef"), engine="native", axes="same")
    u = reshape(x, [1, 3, my, mx], order=[4, 3, 2, 1])
    y = reshape(0*whole, [1, 2, ny, nx])
    call other%forward(u, y)
    call check(same_bits([y], [reshape(whole, shape(y), order=[4, 3, 2, 1])]), &
      "so has a field in the model's order of axes")

    call other%load(path("last.fpef"), engine="native")
    u = reshape(x, [3, mx, my, 1], order=[2, 3, 1, 4])
    y = reshape(0*whole, [2, nx, ny, 1])
    call other%forward(u, y)
    call check(same_bits([y], [reshape(whole, shape(y), order=[2, 3, 1, 4])]), &
      "so has a model whose channels are last")
  end subroutine layouts

  subroutine columns()
    integer, parameter :: levels = 11, total = 150, counts(*) = [1, 3, 16, 49]
    real(real32) :: u(5, levels, total), y(2, levels, total), part(2, levels, total)
    type(ferrule_model) :: column
    integer :: i, first

    u = reshape(x, shape(u))
    call column%load(path("column.fpef"), engine="native")
    call column%forward(u, y)
    do i = 1, size(counts)
      part = -1
      do first = 1, total, counts(i)
        associate (last => min(first + counts(i) - 1, total))
          call column%forward(u(:, :, first:last), part(:, :, first:last))
        end associate
      end do
      call check(same_bits([part], [y]), "a column has the same bits in a smaller batch")
    end do
  end subroutine columns

end program fields
