!> Reads gfortran's own array descriptor, whose layout has stood since GCC 8.
!>
!> Its strides count in units of a `span` of bytes, which exceeds the element size for a pointer to
!> `cells%t`. But an assignment such as `a = matmul(b, c)` can allocate `a` and leave its span
!> unset. `select rank` ignores the span and a C descriptor multiplies by it blindly, so each is
!> wrong for one of the two.
module ferrule_gfortran
  use, intrinsic :: iso_c_binding, only: c_int, c_int8_t, c_int64_t, c_intptr_t, c_ptr
  use ferrule_c, only: max_rank
  implicit none (type, external)
  private
  public :: gfortran_descriptor, is_possible_stride
  public :: assumed_size, doubtful_strides, doubtful_strides_advice, sections_inherit_spans

  !> Extents that stand for an array which must be refused.
  integer(c_int64_t), parameter :: assumed_size = -1, doubtful_strides = -2

  character(*), parameter :: doubtful_strides_advice = " has strides that gfortran may have "// &
    "left unset. If an assignment such as a = matmul(b, c) allocated it, allocate it first. If "// &
    "it is a pointer to a component, such as cells%t, pass it in a ferrule_view."

  !> gfortran 12 sets the span afresh for a section or plain argument of an allocatable array.
#if defined(__GFORTRAN__) && __GNUC__ > 12
  logical, parameter :: sections_inherit_spans = .true.
#else
  logical, parameter :: sections_inherit_spans = .false.
#endif

  type, bind(c) :: gfortran_axis
    integer(c_intptr_t) :: stride, lower_bound, upper_bound
  end type gfortran_axis

  type, bind(c) :: gfortran_descriptor
    type(c_ptr) :: data
    integer(c_intptr_t) :: offset, element_size
    integer(c_int) :: version
    integer(c_int8_t) :: rank, type_and_attribute(3)
    integer(c_intptr_t) :: span
    type(gfortran_axis) :: axes(max_rank)
  end type gfortran_descriptor

contains

  !> Whether neighbours can lie so many bytes apart, as they seldom can if the span is unset.
  recursive pure logical function is_possible_stride(stride, element_size)
    integer(c_intptr_t), value :: stride, element_size
    integer(c_int64_t), parameter :: farthest = 2_c_int64_t**40

    is_possible_stride = stride > -farthest .and. stride < farthest
    if (.not. is_possible_stride) return
    is_possible_stride = abs(stride) >= element_size .and. &
      iand(stride, min(element_size, 4_c_intptr_t) - 1) == 0
  end function is_possible_stride

end module ferrule_gfortran

!> The body of `describe` under gfortran.
! allow(procedure-not-in-module)
recursive subroutine ferrule_describe_gfortran(source, dtype, array)
  use, intrinsic :: iso_c_binding, only: c_int32_t, c_intptr_t, c_null_ptr
  use ferrule_c, only: c_array, device_cpu, max_rank
  use ferrule_gfortran, only: assumed_size, doubtful_strides, gfortran_descriptor, &
    is_possible_stride, sections_inherit_spans
  use ferrule_self_test, only: descriptors_untested, ferrule_test_descriptors
  implicit none (type, external)
  type(gfortran_descriptor), intent(in), target :: source
  integer(c_int32_t), value :: dtype
  type(c_array), intent(out), target :: array
  integer(c_intptr_t) :: span, extent
  integer :: axis

  if (descriptors_untested) call ferrule_test_descriptors()
  array%data = source%data
  array%key = c_null_ptr
  array%dtype = dtype
  array%rank = source%rank
  array%device_type = device_cpu
  array%device_index = 0
  if (source%rank <= 0 .or. source%rank > max_rank) return
  span = source%span
  if (span /= source%element_size) then
    if (span < 0 .or. .not. is_possible_stride(span, source%element_size)) then
      span = source%element_size
    end if
  end if
  extent = 0
  do axis = 1, source%rank
    extent = source%axes(axis)%upper_bound - source%axes(axis)%lower_bound + 1
    array%shape(axis) = max(extent, 0_c_intptr_t)  ! Some empty sections have negative extents.
    array%strides(axis) = source%axes(axis)%stride*span
  end do
  if (extent == assumed_size) array%shape(source%rank) = assumed_size
  if (sections_inherit_spans .and. span /= source%element_size) array%shape(1) = doubtful_strides
end subroutine ferrule_describe_gfortran
