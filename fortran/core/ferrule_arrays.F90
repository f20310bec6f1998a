#include "../include/macros.inc"
!> Describes the caller's arrays for C. The bodies are in ferrule_descriptors and ferrule_gfortran.
!>
!> Every argument that holds an address is a `target`, here and there. Otherwise gfortran assumes
!> that the address goes no further, and that C cannot change the array.
module ferrule_arrays
  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_double, c_float, c_int8_t, c_int16_t, &
    c_int32_t, c_int64_t
  use ferrule_c, only: c_array, error_argument, status_kind
#ifdef FERRULE_STANDARD_FORTRAN
  use ferrule_descriptors, only: describe, ferrule_view, unpack_views
#else
  use ferrule_descriptors, only: default_integer, ferrule_view, unpack_views, &
    view_type => ferrule_view
#endif
  use ferrule_gfortran, only: assumed_size, doubtful_strides, doubtful_strides_advice
  implicit none (type, external)
  private
  public :: ferrule_view, unpack_views, describe, explain_arrays, reverse_axes

#ifndef FERRULE_STANDARD_FORTRAN
  !> A view of a target, of any rank or section. `key` names a model's input or output. With
  !> `cuda_device`, the array's address is one in the memory of that device.
  interface ferrule_view
#define INTERFACE_ONLY
#define TEMPLATE "../core/view.inc"
#include "../include/each_element.inc"
  end interface ferrule_view

  !> Describes any array or section where it lies, with its axes in Fortran's order.
  interface describe
#include "../core/describe.inc"
  end interface describe
#endif

contains

  !> After C has refused `arrays`, gives the cause in Fortran's terms if one could not be described.
  recursive subroutine explain_arrays(arrays, names, status, message)
    type(c_array), intent(in), target :: arrays(:)
    character(*), intent(in) :: names(:)
    integer(status_kind), intent(inout) :: status
    character(:), allocatable, intent(inout) :: message
    integer :: i

    do i = size(arrays), 1, -1
      if (any(arrays(i)%shape(:arrays(i)%rank) == assumed_size)) then
        message = trim(names(i))//" has no last extent: it is an assumed-size array, or an "// &
          "empty section with bounds such as 3:1. Pass a section such as a(:, 1:n), with n >= 0."
      else if (any(arrays(i)%shape(:arrays(i)%rank) == doubtful_strides)) then
        message = trim(names(i))//doubtful_strides_advice
      end if
    end do
    if (allocated(message)) status = error_argument
  end subroutine explain_arrays

  !> Turns Fortran's order of axes into torch's, or back. No data moves.
  recursive pure subroutine reverse_axes(array)
    type(c_array), intent(inout), target :: array

    array%shape(:array%rank) = array%shape(array%rank:1:-1)
    array%strides(:array%rank) = array%strides(array%rank:1:-1)
  end subroutine reverse_axes

end module ferrule_arrays
