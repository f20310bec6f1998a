!> online_learning UPDATES
!>
!> Each rank runs its own two-scale Lorenz-96 systems. Together the ranks teach closure.fpef to keep
!> a coarse solver on the path of their slow variables. A later run continues from the checkpoint.
program online_learning
  use, intrinsic :: iso_fortran_env, only: real64
  use dynamics, only: advance_truth, n_all, n_slow, spun_up
  use ferrule, only: ferrule_all_reduce, ferrule_model, ferrule_trainer
  use mpi_f08, only: mpi_comm_rank, mpi_comm_size, mpi_comm_world, mpi_finalize, mpi_init
  use solver, only: advance, advance_adjoint
  implicit none (type, external)
  integer, parameter :: members = 8  !! Systems on each rank.
  integer, parameter :: window = 4  !! Steps of the solver for each update.
  integer, parameter :: free_steps = 40
  type(ferrule_model) :: closure
  type(ferrule_trainer) :: trainer
  real(real64) :: states(n_all, members), done
  integer :: comm, rank, ranks, updates, update, member, unit
  character(32) :: argument, restart_file
  logical :: is_restart

  call mpi_init()
  call mpi_comm_rank(mpi_comm_world, rank)
  call mpi_comm_size(mpi_comm_world, ranks)
  comm = mpi_comm_world%mpi_val
  call get_command_argument(1, argument)
  read (argument, *) updates
  write (restart_file, "(a, i0, a)") "states-", rank, ".bin"

  call closure%load("closure.fpef", comm=comm)
  call trainer%create(closure, optimizer="adam", learning_rate=3d-2, comm=comm, &
    schedule="exponential", gamma=0.99d0)
  inquire (file="closure.ckpt", exist=is_restart)
  if (is_restart) then
    call trainer%restore("closure.ckpt")
    open (newunit=unit, file=restart_file, access="stream", status="old", action="read")
    read (unit) states
    close (unit)
  else
    do member = 1, members
      states(:, member) = spun_up(rank*members + member)
    end do
    call run_freely("before.txt")
  end if

  call trainer%get("updates", done)
  do update = 1, updates
    call learn_from_a_window()
  end do
  call run_freely("after.txt")
  if (rank == 0) print "(a, i0, 3a)", "Learned up to update ", nint(done) + updates, " (", &
    trainer%engine(), " engine)"

  open (newunit=unit, file=restart_file, access="stream", status="replace", action="write")
  write (unit) states
  close (unit)
  call trainer%save("closure.ckpt")
  call trainer%release()
  call closure%release()
  call mpi_finalize()

contains

  !> The cost is half the squared distance from the truth, summed over the window's steps.
  subroutine learn_from_a_window()
    real(real64) :: path(n_slow, members, 0:window), adjoint(n_slow, members)
    real(real64), dimension(n_slow, members, window) :: middles, misses
    integer :: step

    path(:, :, 0) = states(:n_slow, :)
    do step = 1, window
      call advance(closure, path(:, :, step - 1), middles(:, :, step), path(:, :, step))
      call advance_all(states)
      misses(:, :, step) = path(:, :, step) - states(:n_slow, :)
    end do
    adjoint = 0
    do step = window, 1, -1
      adjoint = adjoint + misses(:, :, step)
      call advance_adjoint(trainer, path(:, :, step - 1), middles(:, :, step), adjoint)
    end do
    call trainer%update()
  end subroutine learn_from_a_window

  !> Writes how far the solver strays, step by step, from systems that it has not learned from.
  subroutine run_freely(file)
    character(*), intent(in) :: file
    real(real64) :: truth(n_all, members), squares(free_steps)
    real(real64), dimension(n_slow, members) :: x, middle, next
    integer :: step, system, log

    do system = 1, members
      truth(:, system) = spun_up((ranks + rank)*members + system)
    end do
    x = truth(:n_slow, :)
    do step = 1, free_steps
      call advance(closure, x, middle, next)
      call advance_all(truth)
      x = next
      squares(step) = sum((x - truth(:n_slow, :))**2)
    end do
    call ferrule_all_reduce(squares, "sum", comm)
    if (rank /= 0) return
    open (newunit=log, file=file, status="replace", action="write")
    write (log, "(es25.17)") sqrt(squares/(ranks*size(x)))
    close (log)
  end subroutine run_freely

  subroutine advance_all(systems)
    real(real64), intent(inout) :: systems(:, :)
    integer :: system

    do system = 1, size(systems, 2)
      call advance_truth(systems(:, system))
    end do
  end subroutine advance_all

end program online_learning
