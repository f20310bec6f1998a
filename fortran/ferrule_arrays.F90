#include "macros.inc"
!> Describes the caller's arrays for C. The bodies behind the interfaces are in ferrule_descriptors.
module ferrule_arrays
  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_double, c_float, c_int8_t, c_int16_t, &
    c_int32_t, c_int64_t
  use ferrule_c, only: c_array, error_argument, status_kind
  use ferrule_descriptors, only: ferrule_view, unpack_views, view_type => ferrule_view
  implicit none (type, external)
  private
  public :: ferrule_view, unpack_views, describe, explain_assumed_size, reverse_axes

  !> A view of a target, of any rank or section. `key` names a model's input or output.
  interface ferrule_view
#define INTERFACE_ONLY
#define TEMPLATE "view.inc"
#include "each_element.inc"
  end interface ferrule_view

  interface
    !> Describes any array or section where it lies, with its axes in Fortran's order.
    subroutine describe(source, dtype, array) bind(c, name="ferrule_describe")
      import
      implicit none (type, external)
      type(*), intent(in), target :: source(..)
      integer(c_int32_t), value :: dtype
      type(c_array), intent(out) :: array
    end subroutine describe
  end interface

contains

  !> After C has refused `arrays`, gives the cause in Fortran's terms if it is an assumed size.
  subroutine explain_assumed_size(arrays, names, status, message)
    type(c_array), intent(in) :: arrays(:)
    character(*), intent(in) :: names(:)
    integer(status_kind), intent(inout) :: status
    character(:), allocatable, intent(inout) :: message
    integer :: i

    do i = 1, size(arrays)
      if (all(arrays(i)%shape(:arrays(i)%rank) >= 0)) cycle
      status = error_argument
      message = trim(names(i))//" has no last extent: it is an assumed-size array, or an empty "// &
        "section with bounds such as 3:1. Pass a section such as a(:, 1:n), with n >= 0."
      return
    end do
  end subroutine explain_assumed_size

  !> Turns Fortran's order of axes into torch's, or back. No data moves.
  pure subroutine reverse_axes(array)
    type(c_array), intent(inout) :: array

    array%shape(:array%rank) = array%shape(array%rank:1:-1)
    array%strides(:array%rank) = array%strides(array%rank:1:-1)
  end subroutine reverse_axes

end module ferrule_arrays
