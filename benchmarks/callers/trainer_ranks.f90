!> trainer_ranks MODEL INPUTS OUTPUTS WEIGHTS BATCH ROUNDS
!>
!> Prints the best seconds of: a step on one rank while the others wait; a step on all ranks with
!> that batch on each; one with that batch shared out; and all-reduces of the weights and of 1 real.
program trainer_ranks
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use ferrule, only: ferrule_all_reduce, ferrule_model, ferrule_trainer
  use mpi_f08, only: mpi_barrier, mpi_comm_rank, mpi_comm_size, mpi_comm_world, mpi_finalize, &
    mpi_init, mpi_wtime
  implicit none (type, external)
  integer, parameter :: calls = 3
  type(ferrule_model) :: nets(2)
  type(ferrule_trainer) :: alone, together
  real(real32), allocatable :: x(:, :), truth(:, :), gradient(:)
  real(real64) :: best(5), start
  integer :: comm, rank, ranks, round, task, i, part
  character(4096) :: path

  call mpi_init()
  call mpi_comm_rank(mpi_comm_world, rank)
  call mpi_comm_size(mpi_comm_world, ranks)
  comm = mpi_comm_world%mpi_val
  call get_command_argument(1, path)
  allocate (x(number(2), number(5)), truth(number(3), number(5)))
  allocate (gradient(number(4)), source=0.0_real32)
  call random_number(x)
  call random_number(truth)
  part = size(x, 2)/ranks
  call nets(1)%load(path, comm=comm)
  call nets(2)%load(path, comm=comm)
  call alone%create(nets(1), optimizer="adam", loss="mse")
  call together%create(nets(2), optimizer="adam", loss="mse", comm=comm)

  best = huge(best)
  do round = 0, number(6)
    do task = 1, size(best)
      call run(task)
      call mpi_barrier(mpi_comm_world)
      start = mpi_wtime()
      do i = 1, calls
        call run(task)
      end do
      call mpi_barrier(mpi_comm_world)
      best(task) = min(best(task), (mpi_wtime() - start)/calls)
    end do
  end do
  if (rank == 0) print *, best
  call mpi_finalize()

contains

  subroutine run(task)
    integer, intent(in) :: task

    select case (task)
    case (1)
      if (rank == 0) call alone%step(x, truth)
    case (2)
      call together%step(x, truth)
    case (3)
      call together%step(x(:, :part), truth(:, :part))
    case (4)
      call ferrule_all_reduce(gradient, "sum", comm)
    case default
      call ferrule_all_reduce(gradient(1), "sum", comm)
    end select
  end subroutine run

  integer function number(position)
    integer, intent(in) :: position
    character(32) :: text

    call get_command_argument(position, text)
    read (text, *) number
  end function number

end program trainer_ranks
