!> Describes a known section, plainly and through a view. See ferrule_self_test.
! allow(procedure-not-in-module)
recursive subroutine ferrule_test_descriptors()
  use, intrinsic :: iso_c_binding, only: c_associated, c_float, c_loc
  use, intrinsic :: iso_fortran_env, only: compiler_version
  use ferrule_arrays, only: describe, ferrule_view, unpack_views
  use ferrule_c, only: c_array, dtype_real32, error_argument, status_kind, status_ok
  use ferrule_errors, only: require
  use ferrule_self_test, only: descriptors_untested
  use ferrule_strings, only: copy_c_string
  implicit none (type, external)
  real(c_float), target :: block(7, 5, 4)
  type(ferrule_view), target :: views(1)
  type(c_array), target :: arrays(2)
  integer(status_kind) :: status
  character(:), allocatable :: text
  logical :: is_right
  integer :: i

  descriptors_untested = .false.
  block = 0
  call describe(block(2:6:2, 5:2:-1, 3:4), dtype_real32, arrays(1))
  views(1) = ferrule_view(block(2:6:2, 5:2:-1, 3:4), "key")
  status = status_ok
  call unpack_views(views, "view", arrays(2:), status, text)
  is_right = status == status_ok
  do i = 1, size(arrays)
    if (.not. is_right) exit
    is_right = arrays(i)%rank == 3 .and. c_associated(arrays(i)%data, c_loc(block(2, 5, 3))) .and. &
      all(arrays(i)%shape(:3) == [3, 4, 2]) .and. all(arrays(i)%strides(:3) == [8, -28, 140])
  end do
  if (is_right) is_right = c_associated(arrays(2)%key)
  if (is_right) then
    call copy_c_string(arrays(2)%key, text)
    if (text == "key") return
  end if
  call require(error_argument, "ferrule", compiler_version()//" passes arrays in a form that "// &
    "Ferrule does not know. Build Ferrule's modules with -DFERRULE_STANDARD_FORTRAN.")
end subroutine ferrule_test_descriptors
