!> Shapes, types and keys in `forward`, `call_method` and `gradient`. It runs among its models.
program forward
  use, intrinsic :: iso_c_binding, only: c_bool
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  use ferrule, only: ferrule_model, ferrule_view
  implicit none (type, external)

  type(ferrule_model) :: net
  character(:), allocatable :: errmsg
  integer :: stat, i

  call axis_order()
  call wrong_shapes()
  call ranks_and_kinds()
  call element_types()
  call keys()
  call bad_views()
  call batches()
  call methods()
  call gradients()
  call net%release()
  call check(live_handles() == 0, "no handle is left")
  print "(a)", "done"

contains

  include "checks.inc"

  subroutine axis_order()
    real(real32) :: x(2, 3), y(2, 3), cube(2, 3, 5), summed(2, 3, 5), square(3, 3), mixed(3, 3)

    ! The model sums cumulatively along torch's last axis.
    x = reshape([(i, i=1, 6)], shape(x))
    cube = reshape([(i, i=1, 30)], shape(cube))
    call net%load("cumsum.pt")
    call net%forward(x, y)
    call check(all(y(1, :) == x(1, :)) .and. all(y(2, :) == sum(x, 1)), "(2, 3) is reversed")
    call net%forward(cube, summed)
    call check(all(summed(2, :, :) == sum(cube, 1)), "(2, 3, 5) is reversed")
    call net%load("cumsum.pt", axes="same")
    call net%forward(x, y)
    call check(all(y(:, 1) == x(:, 1)) .and. all(y(:, 3) == sum(x, 2)), "(2, 3) stays the same")
    call net%forward(cube, summed)
    call check(all(summed(:, :, 5) == sum(cube, 3)), "(2, 3, 5) stays the same")

    ! This one moves each feature up by one place.
    square = reshape([(i, i=1, 9)], shape(square))
    call net%load("shift.pt")
    call net%forward(square, mixed)
    call check(all(mixed == cshift(square, 1, 1)), "a batch as large as the feature count")
    call net%load("shift.pt", axes="same")
    call net%forward(square, mixed)
    call check(all(mixed == cshift(square, 1, 2)), "the same with the batch first")
  end subroutine axis_order

  subroutine wrong_shapes()
    real(real32) :: x(3, 2), turned(2, 3), flat(6), one(3, 1), squeezed(3)

    x = 1
    turned = -1
    call net%load("shift.pt")
    call net%forward(x, turned, stat, errmsg)
    call check(index(errmsg, "(3, 2)") > 0, "the message has the result's shape")
    call check_refused(stat, errmsg, "(2, 3)", "a transposed output")
    call check(all(turned == -1), "the refused output is unchanged")
    call net%forward(x, flat, stat, errmsg)
    call check_refused(stat, errmsg, "(6)", "an output of the right size and the wrong rank")
    call net%forward(turned, x, stat, errmsg)
    call check_refused(stat, errmsg, "shift.pt", "a transposed input")
    call pass_assumed_size(x, turned)

    call net%load("squeeze.pt")
    call net%forward(x(:, :1), one, stat, errmsg)
    call check_refused(stat, errmsg, "(3, 1)", "a batch of 1 that the model squeezes")
    errmsg = "as it was"
    call net%forward(x(:, :1), squeezed, stat, errmsg)
    call check(stat == 0 .and. all(squeezed == 1), "an array of the squeezed shape")
    call check(errmsg == "as it was", "a success leaves errmsg alone")
  end subroutine wrong_shapes

  subroutine pass_assumed_size(x, y)
    ! allow(assumed-size)
    real(real32), intent(inout) :: x(3, *), y(3, *)

#ifdef __GFORTRAN__
    call pass_any_rank(x, y)  ! gfortran refuses to compile the direct call.
#else
    call net%forward(x, y, stat, errmsg)
#endif
    call check_refused(stat, errmsg, "assumed-size", "a whole assumed-size array")
  end subroutine pass_assumed_size

#ifdef __GFORTRAN__
  subroutine pass_any_rank(x, y)
    real(real32), intent(inout) :: x(..), y(..)

    call net%forward(x, y, stat, errmsg)
  end subroutine pass_any_rank
#endif

  subroutine ranks_and_kinds()
    real(real32), target :: scalar, narrow(3), seven(2, 1, 3, 1, 2, 1, 2)
    real(real64), target :: wide_scalar, wide(3), wide_seven(2, 1, 3, 1, 2, 1, 2)
    real(real32), target, dimension(2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 3) :: deep, deep_twice
    real :: plain(3), plain_twice(3)

    call net%load("twice.pt")
    call net%forward(x=1.5_real32, y=wide_scalar)
    call check(wide_scalar == 3, "scalars")
    call net%forward([ferrule_view(wide_scalar)], [ferrule_view(scalar)])
    call check(scalar == 6, "views of scalars")
    plain = [1, 2, 3]
    call net%forward(plain, plain_twice)
    call check(all(plain_twice == [2, 4, 6]), "default reals")
    seven = reshape([(i, i=1, 24)], shape(seven))
    call net%forward(seven, wide_seven)
    call check(all(wide_seven == 2*seven), "rank 7")
    deep = reshape([(i, i=1, 6)], shape(deep))
    call net%forward(deep, deep_twice)
    call check(all(deep_twice == 2*deep), "rank 15")
    call net%forward([ferrule_view(deep_twice)], [ferrule_view(deep)])
    call check(all(deep == 2*deep_twice), "views of rank 15")

    call net%load("shift.pt")
    call net%forward([1.0_real64, 2.0_real64, 3.0_real64], wide)
    call check(all(wide == [2, 3, 1]), "real64 arrays drive a float32 model")
    call net%forward(wide, narrow)
    call check(all(narrow == [3, 1, 2]), "real64 in, real32 out")
    call net%forward(narrow, wide)
    call check(all(wide == [1, 2, 3]), "real32 in, real64 out")
    wide(2) = 1.0e300_real64
    call net%forward(wide, narrow, stat, errmsg)
    call check_refused(stat, errmsg, "real32", "a value that overflows in the cast")
  end subroutine ranks_and_kinds

  subroutine element_types()
    integer(int8), target :: a8(2), b8(2)
    integer(int16), target :: a16(2), b16(2)
    integer(int32), target :: a32(2), b32(2)
    integer(int64), target :: a64(2), b64(2)
    complex(real32), target :: z(2), z_twice(2)
    complex(real64), target :: w(2), w_twice(2)
    logical(c_bool), target :: mask(3), inverse(3), flag
    real(real32), target :: x(3), y(3)
    real(real64), target :: scale
    integer, target :: offset

    a8 = [1_int8, -60_int8]
    a16 = [1_int16, -9000_int16]
    a32 = [1_int32, -100000_int32]
    a64 = [1_int64, -2_int64**60 - 1]
    z = [(1, 2), (3, -4)]
    w = z/3.0_real64
    call net%load("twice.pt")
    call net%forward([ferrule_view(a8)], [ferrule_view(b8)])
    call net%forward([ferrule_view(a16)], [ferrule_view(b16)])
    call net%forward([ferrule_view(a32)], [ferrule_view(b32)])
    call net%forward([ferrule_view(a64)], [ferrule_view(b64)])
    call check(all(b8 == 2*a8) .and. all(b16 == 2*a16), "int8 and int16")
    call check(all(b32 == 2*a32) .and. all(b64 == 2*a64), "int32 and int64")
    call net%forward([ferrule_view(z)], [ferrule_view(z_twice)])
    call net%forward([ferrule_view(w)], [ferrule_view(w_twice)])
    call check(all(z_twice == 2*z) .and. all(w_twice == 2*w), "both complex kinds")
    call net%forward([ferrule_view(a64)], [ferrule_view(b32)], stat, errmsg)
    call check_refused(stat, errmsg, "int64", "an output of another integer kind")

    x = [1, 2, 3]
    mask = [.true., .false., .true.]
    scale = 0.5_real64
    offset = 10
    flag = .true.
    call net%load("mixed.pt")
    call net%forward([ferrule_view(x), ferrule_view(mask), ferrule_view(scale), &
      ferrule_view(offset), ferrule_view(flag)], [ferrule_view(y), ferrule_view(inverse)])
    call check(all(y == [-10.5, -10.0, -11.5]), "a mask, and float, int and bool parameters")
    call check(logical(all(inverse .neqv. mask)), "a logical output")
  end subroutine element_types

  subroutine keys()
    real(real32), target :: a(2), b(2), total(2), difference(2), terms(2, 20)
    character(40) :: padded
    character(:), allocatable :: long
    type(ferrule_view) :: views(2)

    a = [5, 7]
    b = [1, 2]
    padded = "b"
    call net%load("dict.pt")
    call net%forward(inputs=[ferrule_view(b, key=padded), ferrule_view(a, key="a"//achar(0))], &
      outputs=[ferrule_view(difference, key="difference"), ferrule_view(total, "sum")])
    call check(all(total == [6, 9]) .and. all(difference == [4, 5]), "keys in any order")

    views = [ferrule_view(a, key=trim("a  ")), ferrule_view(b, key=trim(padded))]
    a = [50, 70]
    call net%forward(views, [ferrule_view(total, key="sum")])
    call check(all(total == [51, 72]), "kept views see later writes; one output of two")
    call net%forward(views, [ferrule_view(total, key="product")], stat, errmsg)
    call check_refused(stat, errmsg, "product", "a key that the results lack")

    long = repeat("k", 223)
    call net%forward(views, [ferrule_view(total, key=long)], stat, errmsg)
    call check_refused(stat, errmsg, long, "the longest key arrives whole")
    call net%forward(views, [ferrule_view(total, key=long//"k")], stat, errmsg)
    call check_refused(stat, errmsg, "output 1 has a key of 224 bytes", "a longer one")

    terms = reshape([(i, i=1, 40)], shape(terms))
    call net%load("list.pt")
    call net%forward([(ferrule_view(terms(:, i)), i=1, 20)], [ferrule_view(total, key="")])
    call check(all(total == sum(terms, 2)), "twenty inputs")
  end subroutine keys

  subroutine bad_views()
    real(real32), target :: x(3)
    real(real32), pointer :: nowhere(:)
    type(ferrule_view) :: views(2)

    x = 1
    nullify (nowhere)
    views(1) = ferrule_view(x)
    call net%forward(views, [ferrule_view(x)], stat, errmsg)
    call check_refused(stat, errmsg, "input 2 is a view of nothing", "a view that was never set")
    call net%forward(views(:1), [ferrule_view(nowhere)], stat, errmsg)
    call check_refused(stat, errmsg, "output 1 is a view of nothing", "a disassociated pointer")
  end subroutine bad_views

  subroutine batches()
    character(*), parameter :: engines(2) = [character(6) :: "native", "torch"]
    real(real32) :: x(3, 100), y(3, 100)
    integer, parameter :: sizes(4) = [0, 1, 100, 0]
    integer :: engine, n

    x = reshape([(i, i=1, 300)], shape(x))
    do engine = 1, 2
      call net%load("shift.pt", engine=engines(engine))
      do i = 1, size(sizes)
        n = sizes(i)
        y = -1
        call net%forward(x(:, :n), y(:, :n))
        call check(all(y(:, :n) == x([2, 3, 1], :n)) .and. all(y(:, n + 1:) == -1), &
          "batches of 0, 1 and many on "//engines(engine))
      end do
    end do
  end subroutine batches

  subroutine methods()
    real(real64), target :: x(2, 3), low(2, 3), high(2, 3), wrong(3, 2)

    x = reshape([(i, i=1, 6)], shape(x))
    call net%load("cubic.pt")
    call net%freeze("bounds")
    call net%freeze()
    call net%call_method("bounds", [ferrule_view(x)], [ferrule_view(low), ferrule_view(high)])
    call check(all(low == x - 1) .and. all(high == x + 1), "a named method, after freezing")
    low = 0
    call net%call_method("bounds", [ferrule_view(x)], [ferrule_view(low), ferrule_view(wrong)], &
      stat, errmsg)
    call check_refused(stat, errmsg, "output 2", "a wrong second output")
    call check(all(low == 0), "which leaves the first unchanged")
    call net%call_method("missing", [ferrule_view(x)], [ferrule_view(low)], stat, errmsg)
    call check_refused(stat, errmsg, "bounds", "an unknown method lists the known ones")
    call net%freeze("missing", stat, errmsg)
    call check_refused(stat, errmsg, "missing", "freezing an unknown method")
    call net%call_method("slope", [ferrule_view(x)], [ferrule_view(low)])
    call check(all(low == 3*x**2), "a method that calls autograd itself")
  end subroutine methods

  subroutine gradients()
    real(real64), target :: x(2, 3), weights(2, 3), slope(2, 3), a(2), b(2), w(2), da(2), db(2)
    real(real32) :: narrow(3), narrow_slope(3)

    x = reshape([(i, i=1, 6)], shape(x))
    weights = 10 - x
    call net%load("cubic.pt")
    call net%gradient(x, weights, slope)
    call check(all(slope == 3*x**2*weights), "the gradient of a cube")
    call net%gradient(x=x, weights=real(weights, real32), gradient=slope)
    call check(all(slope == 3*x**2*weights), "gradients do not accumulate")
    call net%gradient(x, weights(:, :2), slope, stat, errmsg)
    call check_refused(stat, errmsg, "(2, 2)", "weights of the wrong shape")

    narrow = [1, 2, 3]
    call net%load("shift.pt")
    call net%gradient(narrow, 10*narrow, narrow_slope)
    call check(all(narrow_slope == [30, 10, 20]), "the gradient of a dense network")

    a = 1
    b = 2
    w = [3, 4]
    call net%load("dict.pt")
    call net%gradient([ferrule_view(a, "a"), ferrule_view(b, "b")], &
      [ferrule_view(w, "difference")], [ferrule_view(db, "b"), ferrule_view(da, "a")])
    call check(all(da == w) .and. all(db == -w), "gradients by key")
  end subroutine gradients

end program forward
