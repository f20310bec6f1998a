!> The accelerators that this process can use.
module ferrule_devices
  use, intrinsic :: iso_c_binding, only: c_int32_t, c_intptr_t, c_null_ptr, c_ptr
  use ferrule_c, only: c_cuda_set_stream, c_ipu_count, status_kind, status_ok
  use ferrule_errors, only: explain, report
  implicit none (type, external)
  private
  public :: ferrule_cuda_set_stream, ferrule_ipu_count

  !> Queues this thread's later work on a cudaStream_t. A null stream undoes that.
  interface ferrule_cuda_set_stream
    module procedure set_stream_from_pointer, set_stream_from_integer
  end interface ferrule_cuda_set_stream

contains

  !> The number of IPUs: 0 without the Poplar SDK.
  recursive integer function ferrule_ipu_count(stat, errmsg) result(count)
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status
    integer(c_int32_t) :: found

    status = c_ipu_count(found)
    count = 0
    if (status == status_ok) count = found
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end function ferrule_ipu_count

  recursive subroutine set_stream_from_pointer(cuda_device, stream, stat, errmsg)
    integer, intent(in) :: cuda_device
    type(c_ptr), intent(in) :: stream
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = c_cuda_set_stream(int(cuda_device, c_int32_t), stream)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine set_stream_from_pointer

  !> CUDA Fortran and OpenACC hold a stream in an integer.
  recursive subroutine set_stream_from_integer(cuda_device, stream, stat, errmsg)
    integer, intent(in) :: cuda_device
    integer(c_intptr_t), intent(in) :: stream
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = c_cuda_set_stream(int(cuda_device, c_int32_t), transfer(stream, c_null_ptr))
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine set_stream_from_integer

end module ferrule_devices
