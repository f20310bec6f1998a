!> A host with its own OpenMP runtime, built with 8-byte default kinds, that imports only the type.
program own_openmp
  use, intrinsic :: iso_fortran_env, only: int32
  use ferrule, only: ferrule_model
  use omp_lib, only: omp_get_max_threads, omp_get_num_threads, omp_set_num_threads
  implicit none (type, external)
  character(*), parameter :: engines(2) = ["native", "torch "]
  integer, parameter :: columns = 100000
  type(ferrule_model) :: net
  real, allocatable :: x(:, :), y(:, :), expected(:, :)
  character(:), allocatable :: message
  integer :: engine, first, stat, team

  if (storage_size(stat) /= 64 .or. storage_size(x) /= 64) error stop "the kinds are not 8 bytes"
  allocate (x(3, columns), y(2, columns), expected(2, columns))
  do first = 1, columns
    x(:, first) = [first, 1, 2]
    expected(:, first) = [first + 9, first - 1]
  end do
  call omp_set_num_threads(3_int32)

  do engine = 1, size(engines)
    call net%load("dense.pt", engine=engines(engine), threads=2, stat=stat)
    if (stat /= 0) error stop "the load failed"
    y = 0
    call net%forward(x, y)
    if (any(y /= expected)) error stop "a call on two threads is wrong"

    y = 0
    team = 0
    !$omp parallel do reduction(max:team)
    do first = 1, columns, 1000
      team = omp_get_num_threads()
      call net%forward(x(:, first:first + 999), y(:, first:first + 999))
    end do
    if (any(y /= expected)) error stop "calls from a parallel region are wrong"

    call net%forward(x, x, stat, message)
    print "(a, 2(1x, i0), 1x, l1)", net%engine(), team, omp_get_max_threads(), stat /= 0
    call net%release()
  end do
end program own_openmp
