!> Calls on one rank's part of a graph. docs/graphs.md is their manual.
module ferrule_halos
  use, intrinsic :: iso_c_binding, only: c_char, c_double, c_f_pointer, c_funloc, c_int32_t, &
    c_int64_t, c_loc, c_null_ptr, c_ptr
  use, intrinsic :: iso_fortran_env, only: real64
  use ferrule_c, only: c_array, handle_kind, status_kind, status_ok
  use ferrule_halos_c, only: c_halo, ferrule_model_forward_split, ferrule_model_gradient_split, &
    ferrule_model_tangent_split
  use ferrule_strings, only: keep_c_string
  implicit none (type, external)
  private
  public :: ferrule_halo, ferrule_exchange_forward, ferrule_exchange_back, ferrule_exchange_sum
  public :: call_split

  integer, parameter :: ferrule_exchange_forward = 0, ferrule_exchange_back = 1, &
    ferrule_exchange_sum = 2

  !> The host extends it with what its exchange needs.
  type, abstract :: ferrule_halo
    character(:), allocatable :: index  !! The input that reaches the halo, or one row of it.
    integer :: own_count = 0, halo_count = 0
  contains
    procedure(exchange_rows), deferred :: exchange
  end type ferrule_halo

  !> C cannot point to a polymorphic object.
  type :: holder
    class(ferrule_halo), pointer :: halo => null()
  end type holder

  abstract interface
    !> `values` is (width, own_count + halo_count), or (width, 1) for a sum.
    subroutine exchange_rows(self, way, values)
      import
      implicit none (type, external)
      class(ferrule_halo), intent(inout) :: self
      integer, intent(in) :: way
      real(real64), intent(inout), contiguous :: values(:, :)
    end subroutine exchange_rows
  end interface

contains

  !> `arrays` has the inputs, seeds, derivatives and outputs, as many as `counts` says. A rank whose
  !> `status` is a failure already still makes the call, so that the others learn of it.
  recursive subroutine call_split(model, verb, halo, arrays, counts, status)
    integer(handle_kind), intent(in) :: model
    character(*), intent(in) :: verb
    class(ferrule_halo), intent(inout), target :: halo
    type(c_array), intent(in), target, contiguous :: arrays(:)
    integer(c_int32_t), intent(in) :: counts(4)
    integer(status_kind), intent(inout) :: status
    character(:, c_char), allocatable, target :: index
    type(holder), target :: context
    type(c_halo) :: own
    integer(status_kind) :: found
    integer :: first(4)

    context%halo => halo
    own = c_halo(c_null_ptr, halo%own_count, halo%halo_count, c_funloc(exchange), c_loc(context))
    if (status == status_ok .and. allocated(halo%index)) then
      call keep_c_string(halo%index, index, own%index)
    end if
    first = 1 + [0, int(counts(1)), int(sum(counts(:2))), int(sum(counts(:3)))]
    select case (verb)
    case ("gradient")
      found = ferrule_model_gradient_split(model, own, arrays, counts(1), arrays(first(2):), &
        counts(2), arrays(first(3):), counts(3), arrays(first(4):), counts(4))
    case ("tangent")
      found = ferrule_model_tangent_split(model, own, arrays, counts(1), arrays(first(2):), &
        counts(2), arrays(first(3):), counts(3), arrays(first(4):), counts(4))
    case default
      found = ferrule_model_forward_split(model, own, arrays, counts(1), arrays(first(4):), &
        counts(4))
    end select
    if (status == status_ok) status = found
  end subroutine call_split

  recursive integer(c_int32_t) function exchange(context, way, rows, width) bind(c, name="")
    type(c_ptr), value :: context, rows
    integer(c_int32_t), value :: way
    integer(c_int64_t), value :: width
    type(holder), pointer :: held
    real(c_double), pointer, contiguous :: values(:, :)
    integer(c_int64_t) :: count

    call c_f_pointer(context, held)
    count = int(held%halo%own_count, c_int64_t) + held%halo%halo_count
    if (way == ferrule_exchange_sum) count = 1
    call c_f_pointer(rows, values, [width, count])
    call held%halo%exchange(int(way), values)
    exchange = 0
  end function exchange

end module ferrule_halos
