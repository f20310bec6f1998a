!> closure_2d STEPS FILE
!>
!> A vortex winds up a tracer on a periodic grid, and a convolutional network adds the mixing
!> that the grid is too coarse for. Each MPI rank owns a band of rows. FILE gets the whole field.
program closure_2d
  use, intrinsic :: iso_fortran_env, only: real64
  use ferrule, only: ferrule_model
  use mpi_f08, only: mpi_comm_rank, mpi_comm_size, mpi_comm_world, mpi_double_precision, &
    mpi_finalize, mpi_gatherv, mpi_init, mpi_sendrecv, mpi_status_ignore
  implicit none (type, external)
  integer, parameter :: n = 96
  integer, parameter :: halo = 2  !! The network has two 3x3 layers without padding.
  real(real64), parameter :: pi = acos(-1.0_real64), dt = 0.5_real64
  type(ferrule_model) :: closure
  !> The channels are the tracer and the two components of the wind, in cells a unit of time.
  real(real64), allocatable :: state(:, :, :, :), mixing(:, :, :, :)
  integer :: rank, ranks, first, last, steps, step
  character(256) :: argument

  call mpi_init()
  call mpi_comm_rank(mpi_comm_world, rank)
  call mpi_comm_size(mpi_comm_world, ranks)
  call get_command_argument(1, argument)
  read (argument, *) steps
  first = rows_before(rank) + 1
  last = rows_before(rank + 1)

  ! One bundle serves a band of any size. torch sees these arrays as [1, channels, rows, n].
  call closure%load("closure.fpef")
  allocate (state(1 - halo:n + halo, first - halo:last + halo, 3, 1), mixing(n, first:last, 1, 1))
  call start()
  do step = 1, steps
    call exchange_halos(state(:, :, 1, 1))
    call closure%forward(state, mixing)
    call advance(state(:, :, 1, 1), state(:, :, 2, 1), state(:, :, 3, 1))
  end do
  call get_command_argument(2, argument)
  call write_tracer(trim(argument))
  call closure%release()
  call mpi_finalize()

contains

  pure integer function rows_before(part)
    integer, intent(in) :: part

    rows_before = part*n/ranks
  end function rows_before

  !> One table of sines serves every rank, so that all start from the same bits.
  subroutine start()
    real(real64) :: wave(0:2*n - 1)
    integer :: i, j

    wave = sin(pi*[(i, i=0, 2*n - 1)]/n)
    do j = first - halo, last + halo
      do i = 1 - halo, n + halo
        associate (x => modulo(i, n), y => modulo(j, n))
          state(i, j, 1, 1) = merge(1, 0, abs(y - n/2) < n/10)
          state(i, j, 2, 1) = 0.8_real64*wave(x)**2*wave(2*y)
          state(i, j, 3, 1) = -0.8_real64*wave(y)**2*wave(2*x)
        end associate
      end do
    end do
  end subroutine start

  subroutine exchange_halos(q)
    real(real64), intent(inout), contiguous :: q(1 - halo:, first - halo:)
    integer :: below, above, count

    q(1 - halo:0, :) = q(n - halo + 1:n, :)
    q(n + 1:, :) = q(1:halo, :)
    below = modulo(rank - 1, ranks)
    above = modulo(rank + 1, ranks)
    count = halo*size(q, 1)
    call mpi_sendrecv(q(:, last - halo + 1:last), count, mpi_double_precision, above, 0, &
      q(:, :first - 1), count, mpi_double_precision, below, 0, mpi_comm_world, mpi_status_ignore)
    call mpi_sendrecv(q(:, first:first + halo - 1), count, mpi_double_precision, below, 1, &
      q(:, last + 1:), count, mpi_double_precision, above, 1, mpi_comm_world, mpi_status_ignore)
  end subroutine exchange_halos

  !> A step by centred differences, which would blow up without the closure.
  subroutine advance(q, u, v)
    real(real64), intent(inout) :: q(1 - halo:, first - halo:)
    real(real64), intent(in) :: u(1 - halo:, first - halo:), v(1 - halo:, first - halo:)

    q(1:n, first:last) = q(1:n, first:last) + dt*(mixing(:, :, 1, 1) &
      - u(1:n, first:last)*(q(2:n + 1, first:last) - q(0:n - 1, first:last))/2 &
      - v(1:n, first:last)*(q(1:n, first + 1:last + 1) - q(1:n, first - 1:last - 1))/2)
  end subroutine advance

  subroutine write_tracer(file)
    character(*), intent(in) :: file
    real(real64) :: own(n, first:last), whole(n, n)
    integer :: starts(0:ranks), part, unit

    own = state(1:n, first:last, 1, 1)
    starts = [(n*rows_before(part), part=0, ranks)]
    call mpi_gatherv(own, size(own), mpi_double_precision, whole, starts(1:) - starts(:ranks - 1), &
      starts(:ranks - 1), mpi_double_precision, 0, mpi_comm_world)
    if (rank /= 0) return
    open (newunit=unit, file=file, access="stream", status="replace", action="write")
    write (unit) whole
    close (unit)
  end subroutine write_tracer

end program closure_2d
