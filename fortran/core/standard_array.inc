! `describe` and `ferrule_view` for one element type, in standard Fortran: their generic names, or
! the procedures. Strides are the distances between the addresses of neighbours.
#ifdef INTERFACE_ONLY
interface describe
  module procedure JOIN(describe_,DTYPE)
end interface
interface ferrule_view
  module procedure JOIN(view_,DTYPE)
end interface
#else
recursive function JOIN(view_,DTYPE)(array, key, cuda_device) result(view)
  ELEMENT, pointer, intent(in) :: array(..)
  character(*), intent(in), optional :: key
  integer, intent(in), optional :: cuda_device
  type(ferrule_view) :: view
  type(c_array) :: described

  if (.not. associated(array)) return
  call JOIN(describe_,DTYPE)(array, JOIN(dtype_,DTYPE), described)
  call pack_view(described, view%needs_target_array)
  if (present(key)) call name_view(key, view%needs_target_array)
  if (present(cuda_device)) call place_view(cuda_device, view%needs_target_array)
end function

recursive subroutine JOIN(describe_,DTYPE)(source, dtype, array)
  ELEMENT, intent(in), target :: source(..)
  integer(c_int32_t), value :: dtype
  type(c_array), intent(out), target :: array
  integer(c_int64_t) :: steps(max_rank)
  integer :: axis

  array = c_array(c_null_ptr, c_null_ptr, dtype, rank(source), device_cpu, 0, 0, &
    element_bytes(dtype))
  array%shape(:array%rank) = shape(source, c_int64_t)
  ! The last extent of an assumed size is -1, which is what `assumed_size` stands for.
  if (any(array%shape(:array%rank) <= 0)) return
  steps = 0
  array%data = JOIN(address_,DTYPE)(source, steps)
  do axis = 1, array%rank
    if (array%shape(axis) == 1) cycle
    steps(axis) = 1
    array%strides(axis) = distance(array%data, JOIN(address_,DTYPE)(source, steps))
    steps(axis) = 0
  end do
end subroutine

!> Of the element that is so many steps along each axis from the first.
recursive type(c_ptr) function JOIN(address_,DTYPE)(source, steps) result(address)
  ELEMENT, intent(in), target :: source(..)
  integer(c_int64_t), intent(in) :: steps(max_rank)
  integer(c_int64_t) :: at(max_rank)

  address = c_null_ptr
  select rank (source)
  rank (0)
    address = c_loc(source)
  rank (1)
    at(:1) = lbound(source, kind=c_int64_t) + steps(:1)
    address = c_loc(source(at(1)))
  rank (2)
    at(:2) = lbound(source, kind=c_int64_t) + steps(:2)
    address = c_loc(source(at(1), at(2)))
  rank (3)
    at(:3) = lbound(source, kind=c_int64_t) + steps(:3)
    address = c_loc(source(at(1), at(2), at(3)))
  rank (4)
    at(:4) = lbound(source, kind=c_int64_t) + steps(:4)
    address = c_loc(source(at(1), at(2), at(3), at(4)))
  rank (5)
    at(:5) = lbound(source, kind=c_int64_t) + steps(:5)
    address = c_loc(source(at(1), at(2), at(3), at(4), at(5)))
  rank (6)
    at(:6) = lbound(source, kind=c_int64_t) + steps(:6)
    address = c_loc(source(at(1), at(2), at(3), at(4), at(5), at(6)))
  rank (7)
    at(:7) = lbound(source, kind=c_int64_t) + steps(:7)
    address = c_loc(source(at(1), at(2), at(3), at(4), at(5), at(6), at(7)))
  rank (8)
    at(:8) = lbound(source, kind=c_int64_t) + steps(:8)
    address = c_loc(source(at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8)))
  rank (9)
    at(:9) = lbound(source, kind=c_int64_t) + steps(:9)
    address = c_loc(source(at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9)))
  rank (10)
    at(:10) = lbound(source, kind=c_int64_t) + steps(:10)
    address = c_loc(source(at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), &
      at(9), at(10)))
  rank (11)
    at(:11) = lbound(source, kind=c_int64_t) + steps(:11)
    address = c_loc(source(at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), &
      at(9), at(10), at(11)))
  rank (12)
    at(:12) = lbound(source, kind=c_int64_t) + steps(:12)
    address = c_loc(source(at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), &
      at(9), at(10), at(11), at(12)))
  rank (13)
    at(:13) = lbound(source, kind=c_int64_t) + steps(:13)
    address = c_loc(source(at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), &
      at(9), at(10), at(11), at(12), at(13)))
  rank (14)
    at(:14) = lbound(source, kind=c_int64_t) + steps(:14)
    address = c_loc(source(at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), &
      at(9), at(10), at(11), at(12), at(13), at(14)))
  rank (15)
    at(:15) = lbound(source, kind=c_int64_t) + steps(:15)
    address = c_loc(source(at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), &
      at(9), at(10), at(11), at(12), at(13), at(14), at(15)))
  end select
end function
#endif
