!> Training and collectives from Fortran, on two ranks. Its argument is the model y = w x + b.
program ranks
  use, intrinsic :: ieee_arithmetic, only: ieee_quiet_nan, ieee_value
  use, intrinsic :: iso_fortran_env, only: int8, int64, real32, real64
  use ferrule, only: ferrule_all_reduce, ferrule_broadcast, ferrule_model, ferrule_reduce, &
    ferrule_trainer, ferrule_view
  use mpi_f08, only: mpi_comm, mpi_comm_rank, mpi_comm_split, mpi_comm_world, mpi_finalize, mpi_init
  use torch_api, only: torch_tensor_from_array, torch_tensor_release, torch_tensor_type
  implicit none (type, external)
  type(ferrule_model) :: net
  type(ferrule_trainer) :: trainer
  type(mpi_comm) :: swapped
  integer :: world, rank, stat
  character(:), allocatable :: errmsg
  real(real64) :: one

  one = 1
  call ferrule_all_reduce(one, "sum", 0, stat, errmsg)
  call check_refused(stat, errmsg, "Call MPI_Init first", "MPI is not started for the host")
  call mpi_init()
  world = mpi_comm_world%mpi_val
  call mpi_comm_rank(mpi_comm_world, rank)
  call mpi_comm_split(mpi_comm_world, 0, -rank, swapped)
  call collectives()
  call refusals()
  call training()
  call mpi_finalize()
  call ferrule_all_reduce(one, "sum", world, stat, errmsg)
  call check_refused(stat, errmsg, "has been finalised", "a call after MPI_Finalize is refused")
  call trainer%release()
  print "(a)", "done"

contains

  subroutine collectives()
    type :: cell
      real(real64) :: t, q
    end type cell
    type(cell), target :: cells(3)
    real(real64), pointer :: t(:)
    real(real32) :: cube(2, 3, 4), own(2, 3, 4)
    real(real64), allocatable :: list(:)
    complex(real64) :: z
    integer(int64) :: big(2)
    integer(int8) :: small(1, 1, 1, 1, 1, 1, 1, 2)
    integer :: i, n
    type(torch_tensor_type) :: tensor

    own = reshape([(real(i + 100*rank, real32), i = 1, 24)], shape(own))
    cube = own
    call ferrule_all_reduce(cube(:, 3:1:-2, 2:), "sum", world)
    call check(all(cube(:, 1:3:2, 2:) == 2*own(:, 1:3:2, 2:) + 100 - 200*rank), &
      "a section is summed")
    call check(all(cube(:, 2, :) == own(:, 2, :)) .and. all(cube(:, :, 1) == own(:, :, 1)), &
      "the rest of the array is left alone")
    cube = own
    call ferrule_reduce(cube, "max", 0, world)
    call check(all(cube == own + 100 - 100*rank), "reduce gives the root the maximum")
    n = rank + 5
    call ferrule_reduce(n, "min", 0, swapped%mpi_val)
    call check(n == 5, "the root counts in the communicator that is passed")
    z = cmplx(rank + 1, 1, real64)
    call ferrule_all_reduce(z, "prod", world)
    call check(z == (1, 3), "complex scalars multiply")
    big = 2_int64**60 + rank
    call ferrule_all_reduce(big, "sum", world)
    call check(all(big == 2_int64**61 + 1), "int64 stays exact")
    small = int(rank, int8)
    call ferrule_broadcast(small, 1, world)
    call check(all(small == 1), "an array of rank 8 is broadcast")
    cells = cell(rank + 1, rank)
    t => cells%t
    call ferrule_all_reduce(t, "sum", world)
    call check(all(cells%t == 3) .and. all(cells%q == rank), "a component is summed")
    list = [1, 2]*(rank + 1)
    call torch_tensor_from_array(tensor, list)
    call ferrule_all_reduce(tensor, "sum", world)
    list = list + rank
    call ferrule_reduce(tensor, "prod", 1, world)
    call ferrule_broadcast(tensor, 1, world)
    call check(all(list == [12, 42]), "tensor handles take part")
    if (rank == 1) call torch_tensor_release(tensor)
    call ferrule_broadcast(tensor, 0, world, stat, errmsg)
    call check_refused(stat, errmsg, "rank 1: The tensor handle is null", "a null handle fails all")
  end subroutine collectives

  subroutine refusals()
    real(real64) :: a(4)

    a = 1
    call ferrule_all_reduce(a(:3 + rank), "sum", world, stat, errmsg)
    call check_refused(stat, errmsg, "shape (4), but rank 0", "unequal shapes fail all")
    call ferrule_all_reduce(a, "sum", 12345, stat, errmsg)
    call check_refused(stat, errmsg, "no communicator", "a bad communicator does not abort")
    call without_extent(a)
    call check_refused(stat, errmsg, "rank 1: the array has no last", "an assumed size fails all")
    call check(all(a == 1), "a refused call leaves the array")
    call net%load(argument(1), axes=merge("sideways", "reversed", rank == 1), comm=world, &
      stat=stat, errmsg=errmsg)
    call check_refused(stat, errmsg, "rank 1: axes is", "a bad option to load fails all")
  end subroutine refusals

  subroutine without_extent(a)
    ! allow(assumed-size)
    real(real64), intent(inout) :: a(*)

    if (rank == 0) call ferrule_all_reduce(a(:4), "sum", world, stat, errmsg)
    if (rank == 1) call ferrule_all_reduce(a, "sum", world, stat, errmsg)
  end subroutine without_extent

  !> From w = b = 0, on x = 1, 2, 3 and y = 2 x, the loss is 56/3 and its gradient (-56/3, -8).
  subroutine training()
    real(real64), target :: x(1, 3), y(1, 1)
    real(real32), target :: truth(1, 3)
    real(real64), pointer :: nothing(:, :)
    real(real64) :: loss, again
    integer :: first, last

    x(1, :) = [1, 2, 3]
    truth = real(2*x, real32)
    first = 1 + rank
    last = 1 + 2*rank
    call net%load(argument(1), comm=world)
    call trainer%create(net, optimizer="sgd", loss="mse", learning_rate=3d-2, comm=world)
    call trainer%step(x(:, first:last), truth(:, first:last), loss)
    call check(abs(loss - 56/3d0) < 1d-12, "the loss is that of the joined batch")
    call net%forward(x(:, 1:1), y)
    call check(abs(y(1, 1) - 0.8d0) < 1d-12 .and. net%engine() == "native", "forward has learnt")
    call trainer%save("run.ckpt")
    call trainer%step(x(:, :3*rank), truth(:, :3*rank), loss)
    call trainer%restore("run.ckpt")

    nullify (nothing)
    if (rank == 0) nothing => x
    call trainer%step([ferrule_view(nothing)], [ferrule_view(truth)], again, stat, errmsg)
    call check_refused(stat, errmsg, "rank 1: input 1 is a view of nothing", "a bad view fails all")
    call trainer%step(x, truth(:, :3 - rank), again, stat, errmsg)
    call check_refused(stat, errmsg, "rank 1: target 1 has Fortran shape (1, 2)", "so does a shape")
    y = merge(ieee_value(loss, ieee_quiet_nan), 1d0, rank == 0)
    call trainer%step(x(:, 1:1), y, again, stat, errmsg)
    call check_refused(stat, errmsg, "rank 0: the loss is nan", "so does a NaN")
    call trainer%step(x(:, :3*rank), truth(:, :3*rank), again)
    call check(again == loss, "a restored run continues bit for bit")
  end subroutine training

  include "checks.inc"
end program ranks
