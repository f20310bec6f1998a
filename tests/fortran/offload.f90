!> Device arrays and streams. The double in tests/gpu prints what torch is asked, between our lines.
program offload
  use, intrinsic :: iso_c_binding, only: c_intptr_t, c_null_ptr
  use ferrule, only: ferrule_cuda_set_stream, ferrule_model, ferrule_view
  implicit none (type, external)
  type(ferrule_model) :: net
  real, target :: x(3, 4), y(3, 4)
  character(:), allocatable :: errmsg
  integer :: stat

  call net%load(argument(1))
  x = 1
  y = 0
  !$acc data copyin(x) copy(y)
  !$acc host_data use_device(x, y)
  call net%forward([ferrule_view(x, cuda_device=0)], [ferrule_view(y, cuda_device=0)])
  !$acc end host_data
  !$acc end data
  call check(all(y == 2), "OpenACC")

  x = 2
  call ferrule_cuda_set_stream(0, 1234_c_intptr_t)
  !$omp target data map(to: x) map(tofrom: y)
  !$omp target data use_device_addr(x, y)
  call net%forward([ferrule_view(x(:, 1:2), "input", 0)], [ferrule_view(y(:, 2::2), cuda_device=0)])
  !$omp end target data
  !$omp end target data
  call check(all(y(:, 1::2) == 2) .and. all(y(:, 2::2) == 4), "OpenMP, with sections, on a stream")

  call ferrule_cuda_set_stream(0, c_null_ptr)
  call net%forward([ferrule_view(x)], [ferrule_view(y, cuda_device=0)])
  call check(all(y == 4), "from the host, without the stream")

  call net%forward([ferrule_view(x, cuda_device=1)], [ferrule_view(y)], stat, errmsg)
  call check_refused(stat, errmsg, "CUDA device 1, but torch sees 1", "a missing device")
  call net%forward([ferrule_view(x, cuda_device=256)], [ferrule_view(y)], stat, errmsg)
  call check_refused(stat, errmsg, "input 1 has a cuda_device outside", "an impossible device")
  call ferrule_cuda_set_stream(-1, c_null_ptr, stat, errmsg)
  call check_refused(stat, errmsg, "Count devices from 0", "a stream on no device")

contains

  include "checks.inc"

end program offload
