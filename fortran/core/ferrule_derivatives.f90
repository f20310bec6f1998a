!> What the calls for derivatives share, whether they take plain arrays or views.
module ferrule_derivatives
  use, intrinsic :: iso_c_binding, only: c_int32_t
  use ferrule_arrays, only: ferrule_view, unpack_views
  use ferrule_c, only: c_array, handle_kind, status_kind, status_ok
  use ferrule_derivatives_c, only: ferrule_model_gradient_with_outputs, &
    ferrule_model_jacobian_with_outputs, ferrule_model_tangent_with_outputs
  use ferrule_halos, only: call_split, ferrule_halo
  implicit none (type, external)
  private
  public :: differentiate_views

contains

  !> `verb` is "gradient", "tangent" or "jacobian", which has no seeds. With a `halo` it may also be
  !> "forward", which has no derivatives either.
  recursive subroutine differentiate_views(model, verb, inputs, seeds, derivatives, y, status, &
      message, halo)
    integer(handle_kind), intent(in) :: model
    character(*), intent(in) :: verb
    type(ferrule_view), intent(in), target :: inputs(:), seeds(:), derivatives(:)
    type(ferrule_view), intent(in), target, optional :: y(:)
    integer(status_kind), intent(out) :: status
    character(:), allocatable, intent(inout) :: message
    class(ferrule_halo), intent(inout), optional :: halo
    type(c_array), target :: few(16)
    type(c_array), allocatable, target :: many(:)
    type(c_array), pointer, contiguous :: arrays(:)
    integer(c_int32_t) :: counts(4), first(4)

    counts = int([size(inputs), size(seeds), size(derivatives), 0], c_int32_t)
    if (present(y)) counts(4) = size(y, kind=c_int32_t)
    first = 1_c_int32_t + [0_c_int32_t, counts(1), sum(counts(:2)), sum(counts(:3))]
    arrays => few
    if (sum(counts) >= size(few)) then
      allocate (many(sum(counts) + 1))
      arrays => many
    end if
    status = status_ok
    call unpack_views(inputs, "input", arrays, status, message)
    if (verb(1:1) == "g") call unpack_views(seeds, "weight", arrays(first(2):), status, message)
    if (verb(1:1) == "t") call unpack_views(seeds, "direction", arrays(first(2):), status, message)
    call unpack_views(derivatives, verb, arrays(first(3):), status, message)
    if (present(y)) call unpack_views(y, "output", arrays(first(4):), status, message)
    if (present(halo)) then
      call call_split(model, verb, halo, arrays, counts, status)
    else if (status /= status_ok) then
      return
    else if (verb(1:1) == "g") then
      status = ferrule_model_gradient_with_outputs(model, arrays, counts(1), arrays(first(2):), &
        counts(2), arrays(first(3):), counts(3), arrays(first(4):), counts(4))
    else if (verb(1:1) == "t") then
      status = ferrule_model_tangent_with_outputs(model, arrays, counts(1), arrays(first(2):), &
        counts(2), arrays(first(3):), counts(3), arrays(first(4):), counts(4))
    else
      status = ferrule_model_jacobian_with_outputs(model, arrays, counts(1), arrays(first(3):), &
        counts(3), arrays(first(4):), counts(4))
    end if
  end subroutine differentiate_views

end module ferrule_derivatives
