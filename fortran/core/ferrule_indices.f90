!> Restates the index in a message from C, "at index [5, 2]", as Fortran counts: "at index (6, 3)".
module ferrule_indices
  implicit none (type, external)
  private
  public :: restate_index

contains

  !> `reversed` says that the caller's array has the axes of that index in the opposite order.
  pure recursive subroutine restate_index(text, reversed)
    character(:), allocatable, intent(inout) :: text
    logical, intent(in) :: reversed
    character(*), parameter :: lead = " at index ["
    character(:), allocatable :: list, number
    integer :: opening, closing, first, last

    opening = index(text, lead) + len(lead) - 1
    if (opening < len(lead)) return
    closing = opening + verify(text(opening + 1:), "0123456789, ")
    if (text(closing:closing) /= "]") return
    list = ""
    first = opening + 1
    do while (first < closing)
      last = first + scan(text(first:), ",]") - 2
      call successor(text(first:last), number)
      if (len(list) == 0) then
        list = number
      else if (reversed) then
        list = number//", "//list
      else
        list = list//", "//number
      end if
      first = last + len(", ") + 1
    end do
    text = text(:opening - 1)//"("//list//")"//text(closing + 1:)
  end subroutine restate_index

  !> Without input or output statements, since the caller may be inside one of its own.
  pure recursive subroutine successor(digits, next)
    character(*), intent(in) :: digits
    character(:), allocatable, intent(out) :: next
    integer :: place

    next = "0"//digits
    place = verify(next, "9", back=.true.)
    next(place:) = achar(iachar(next(place:place)) + 1)//repeat("0", len(next) - place)
    if (place > 1) next = next(2:)
  end subroutine successor

end module ferrule_indices
