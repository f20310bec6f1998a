!> online_learning STEPS
!>
!> Each rank runs its own two-scale Lorenz-96 systems. Together the ranks teach closure.pt2 the drag
!> of the fast scale as they go, and store no samples. A later run continues from the checkpoint.
program online_learning
  use, intrinsic :: iso_fortran_env, only: real64
  use dynamics, only: advance_truth, coupling, n_all, n_slow, stencils
  use ferrule, only: ferrule_all_reduce, ferrule_model, ferrule_trainer
  use mpi_f08, only: mpi_comm_rank, mpi_comm_world, mpi_finalize, mpi_init
  implicit none (type, external)
  integer, parameter :: members = 4  !! Systems on each rank.
  type(ferrule_model) :: closure
  type(ferrule_trainer) :: trainer
  real(real64) :: states(n_all, members), features(5, n_slow, members), drag(1, n_slow, members)
  real(real64) :: loss, done
  integer :: comm, rank, steps, step, log
  character(32) :: argument, restart_file
  logical :: is_restart

  call mpi_init()
  call mpi_comm_rank(mpi_comm_world, rank)
  comm = mpi_comm_world%mpi_val
  call get_command_argument(1, argument)
  read (argument, *) steps
  write (restart_file, "(a, i0, a)") "states-", rank, ".bin"

  call closure%load("closure.pt2", comm=comm)
  call trainer%create(closure, optimizer="adam", loss="mse", learning_rate=1d-2, comm=comm, &
    schedule="exponential", gamma=0.998d0, clip_norm=10d0)
  inquire (file="closure.ckpt", exist=is_restart)
  if (is_restart) then
    call trainer%restore("closure.ckpt")
    call read_states()
  else
    call spin_up()
  end if
  call trainer%get("steps", done)

  if (rank == 0) open (newunit=log, file="loss.txt", position="append", action="write")
  do step = nint(done) + 1, nint(done) + steps
    call advance()
    call trainer%step(features, drag, loss)
    if (rank == 0) write (log, "(i0, es25.17)") step, loss
  end do
  if (rank == 0) close (log)

  call write_states()
  call trainer%save("closure.ckpt")
  call trainer%export("trained.pt2")
  call score()
  call trainer%release()
  call closure%release()
  call mpi_finalize()

contains

  !> Advances every system, and takes this step's samples.
  subroutine advance()
    integer :: member

    do member = 1, members
      call advance_truth(states(:, member))
      features(:, :, member) = stencils(states(:n_slow, member))
      drag(1, :, member) = coupling(states(:, member))
    end do
  end subroutine advance

  subroutine spin_up()
    integer :: member, i

    do member = 1, members
      states(:, member) = [(sin(real((rank*members + member)*i*i, real64))/10, i=1, n_all)]
    end do
    do i = 1, 300
      call advance()
    end do
  end subroutine spin_up

  !> Tries the closure on samples that it has not seen.
  subroutine score()
    real(real64) :: predicted(1, n_slow, members), sums(3)
    integer :: i

    sums = 0
    do i = 1, 100
      call advance()
      call closure%forward(features, predicted)
      sums = sums + [sum(drag**2), sum((predicted - drag)**2), real(size(drag), real64)]
    end do
    call ferrule_all_reduce(sums, "sum", comm)
    if (rank /= 0) return
    print "(a, i0, a, f5.2, a, f5.2, 3a)", "After step ", step - 1, ", the drag's error is ", &
      sqrt(sums(2)/sums(3)), ", against ", sqrt(sums(1)/sums(3)), " with no closure (", &
      closure%engine(), " engine)"
  end subroutine score

  subroutine write_states()
    integer :: unit

    open (newunit=unit, file=restart_file, access="stream", status="replace", action="write")
    write (unit) states
    close (unit)
  end subroutine write_states

  subroutine read_states()
    integer :: unit

    open (newunit=unit, file=restart_file, access="stream", status="old", action="read")
    read (unit) states
    close (unit)
  end subroutine read_states

end program online_learning
