!> A Verlet neighbour list for a periodic, rectangular box of any size.
module neighbours
  use, intrinsic :: iso_fortran_env, only: int64, real64
  implicit none (type, external)
  private
  public :: neighbour_list

  type :: neighbour_list
    real(real64) :: cutoff
    real(real64) :: skin = 0.3_real64
    !> For each candidate pair: its centre, its neighbour, and the neighbour's periodic image.
    integer, allocatable, private :: candidates(:, :)
    real(real64), allocatable, private :: built_at(:, :)
    real(real64), private :: built_box(3) = 0
  contains
    procedure :: find_edges
    procedure, private :: is_stale, rebuild
  end type neighbour_list

contains

  !> All ordered pairs within the cutoff. Atoms count from 0, and shifts are in box lengths.
  subroutine find_edges(self, positions, box, edge_index, shifts)
    class(neighbour_list), intent(inout) :: self
    real(real64), intent(in) :: positions(:, :), box(3)
    integer(int64), allocatable, intent(out) :: edge_index(:, :)
    real(real64), allocatable, intent(out) :: shifts(:, :)
    integer, allocatable :: within(:)
    integer :: k

    if (self%is_stale(positions, box)) call self%rebuild(positions, box)
    associate (pairs => self%candidates, count => size(self%candidates, 2))
      within = pack([(k, k=1, count)], &
        [(distance(positions, box, pairs(:, k)) < self%cutoff, k=1, count)])
      edge_index = transpose(pairs(1:2, within)) - 1
      shifts = pairs(3:5, within)
    end associate
  end subroutine find_edges

  !> Whether a pair that is no candidate may have come within the cutoff.
  logical function is_stale(self, positions, box)
    class(neighbour_list), intent(in) :: self
    real(real64), intent(in) :: positions(:, :), box(3)

    is_stale = .true.
    if (any(abs(box - self%built_box) > 0)) return
    if (size(positions) /= size(self%built_at)) return
    is_stale = any(norm2(positions - self%built_at, 1) > self%skin/2)
  end function is_stale

  !> Tries all pairs, which is quick enough for a few thousand atoms.
  subroutine rebuild(self, positions, box)
    class(neighbour_list), intent(inout) :: self
    real(real64), intent(in) :: positions(:, :), box(3)
    integer, allocatable :: found(:, :)
    integer :: reach(3), nearest(3), pair(5), count, i, j, a, b, c

    ! In a small box an atom sees several images of another, and of itself.
    reach = floor((self%cutoff + self%skin)/box + 0.5_real64)
    allocate (found(5, 64))
    count = 0
    do i = 1, size(positions, 2)
      do j = 1, size(positions, 2)
        nearest = nint((positions(:, i) - positions(:, j))/box)
        do a = -reach(1), reach(1)
          do b = -reach(2), reach(2)
            do c = -reach(3), reach(3)
              pair = [i, j, nearest + [a, b, c]]
              if (i == j .and. all(pair(3:) == 0)) cycle
              if (distance(positions, box, pair) >= self%cutoff + self%skin) cycle
              if (count == size(found, 2)) found = reshape(found, [5, 2*count], pad=[0])
              count = count + 1
              found(:, count) = pair
            end do
          end do
        end do
      end do
    end do
    self%candidates = found(:, :count)
    self%built_at = positions
    self%built_box = box
  end subroutine rebuild

  pure real(real64) function distance(positions, box, pair)
    real(real64), intent(in) :: positions(:, :), box(3)
    integer, intent(in) :: pair(5)

    distance = norm2(positions(:, pair(2)) + pair(3:5)*box - positions(:, pair(1)))
  end function distance

end module neighbours
