!> A periodic mesh of triangles, of which each rank owns a strip of lines.
module strips
  use, intrinsic :: iso_fortran_env, only: real64
  use ferrule, only: ferrule_exchange_back, ferrule_exchange_forward, ferrule_halo
  use mpi_f08, only: MPI_Allreduce, MPI_COMM_WORLD, MPI_IN_PLACE, MPI_REAL8, MPI_Sendrecv, &
    MPI_STATUS_IGNORE, MPI_SUM
  implicit none (type, external)
  private
  public :: strip, line, edges_of

  integer, parameter :: line = 6  !! The nodes in a line.

  !> Its halo is the line below it, and then the line above it.
  type, extends(ferrule_halo) :: strip
    integer :: below, above  !! The ranks that own those.
  contains
    procedure :: exchange
  end type strip

contains

  subroutine exchange(self, way, values)
    class(strip), intent(inout) :: self
    integer, intent(in) :: way
    real(real64), intent(inout), contiguous :: values(:, :)
    integer :: n

    n = self%own_count
    select case (way)
    case (ferrule_exchange_forward)
      values(:, n + 1:n + line) = passed(values(:, n - line + 1:n), self%above, self%below)
      values(:, n + line + 1:) = passed(values(:, :line), self%below, self%above)
    case (ferrule_exchange_back)
      values(:, n - line + 1:n) = values(:, n - line + 1:n) &
        + passed(values(:, n + 1:n + line), self%below, self%above)
      values(:, :line) = values(:, :line) + passed(values(:, n + line + 1:), self%above, self%below)
    case default
      call MPI_Allreduce(MPI_IN_PLACE, values, size(values), MPI_REAL8, MPI_SUM, MPI_COMM_WORLD)
    end select
  end subroutine exchange

  !> Sends a line to one rank, and gives that of another.
  function passed(sent, to, from) result(received)
    real(real64), intent(in), contiguous :: sent(:, :)
    integer, intent(in) :: to, from
    real(real64) :: received(size(sent, 1), size(sent, 2))

    call MPI_Sendrecv(sent, size(sent), MPI_REAL8, to, 0, received, size(sent), MPI_REAL8, from, &
      0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  end function passed

  !> From each own node to its six neighbours. Nodes count from 0, and the halo's follow the own.
  function edges_of(lines) result(edges)
    integer, intent(in) :: lines
    integer :: edges(6 * line * lines, 2)
    integer, parameter :: along(6) = [1, -1, 0, 0, 1, -1], across(6) = [0, 0, 1, -1, 1, -1]
    integer :: node, k, other

    do node = 0, line * lines - 1
      do k = 1, 6
        other = node / line + across(k)
        if (other == lines) other = lines + 1
        if (other < 0) other = lines
        edges(6 * node + k, :) = [node, line * other + modulo(node + along(k), line)]
      end do
    end do
  end function edges_of

end module strips

!> Prints each node's number, its result, and the gradient of half the sum of the squared results.
program mesh
  use, intrinsic :: iso_fortran_env, only: real64
  use ferrule, only: ferrule_model, ferrule_view
  use mpi_f08, only: MPI_Comm_rank, MPI_Comm_size, MPI_COMM_WORLD, MPI_Finalize, MPI_Init
  use strips, only: edges_of, line, strip
  implicit none (type, external)
  integer, parameter :: all_lines = 9
  type(ferrule_model) :: net
  type(strip) :: halo
  real(real64), allocatable, target :: x(:, :), y(:, :), gradient(:, :)
  integer, allocatable, target :: edges(:, :)
  integer :: rank, ranks, first, lines, node

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  first = rank * all_lines / ranks
  lines = (rank + 1) * all_lines / ranks - first
  halo%index = "edges[1]"
  halo%own_count = line * lines
  halo%halo_count = 2 * line
  halo%below = modulo(rank - 1, ranks)
  halo%above = modulo(rank + 1, ranks)

  edges = edges_of(lines)
  allocate (x(2, line * lines), y(1, line * lines), gradient(2, line * lines))
  do node = 1, halo%own_count
    x(:, node) = sin([1, 2] * real(line * first + node, real64))
  end do

  call net%load("mesh.fpef")
  call net%forward([ferrule_view(x), ferrule_view(edges)], [ferrule_view(y)], halo=halo)
  call net%gradient([ferrule_view(x), ferrule_view(edges)], [ferrule_view(y)], &
    [ferrule_view(gradient)], halo=halo)
  do node = 1, halo%own_count
    print "(i4, 3es25.16)", line * first + node, y(:, node), gradient(:, node)
  end do
  call net%release()
  call MPI_Finalize()
end program mesh
