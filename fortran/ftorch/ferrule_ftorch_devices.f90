!> From FTorch's device arguments to Ferrule's.
module ferrule_ftorch_devices
  use, intrinsic :: iso_c_binding, only: c_char, c_int, c_int32_t, c_null_char
  use, intrinsic :: iso_fortran_env, only: int64
  use ferrule_c, only: error_argument, ferrule_cuda_count
  use ferrule_errors, only: require
  use ferrule_strings, only: decimal
  use ftorch_types, only: torch_kCPU, torch_kCUDA
  implicit none (type, external)
  private
  public :: on_host, choose_device, device_name

  integer(c_int), parameter :: on_host = -1

contains

  !> The index of a CUDA device that exists, or `on_host`.
  recursive integer(c_int) function choose_device(device_type, device_index, caller) &
      result(cuda_device)
    integer(c_int), value :: device_type
    integer, intent(in), optional :: device_index
    character(*), intent(in) :: caller
    integer(c_int32_t) :: count

    cuda_device = on_host
    if (device_type == torch_kCPU) return
    if (device_type /= torch_kCUDA) then
      call require(error_argument, caller, "Ferrule has no device of type "// &
        trim(decimal(int(device_type, int64)))//". Use torch_kCPU, torch_kCUDA or torch_kHIP.")
    end if
    cuda_device = 0
    if (present(device_index)) cuda_device = int(device_index, c_int)
    call require(ferrule_cuda_count(count), caller)
    if (cuda_device >= 0 .and. cuda_device < count) return
    call require(error_argument, caller, "CUDA device "//trim(decimal(int(cuda_device, int64)))// &
      " was asked for, but torch sees "//trim(decimal(int(count, int64)))// &
      " CUDA devices. Use torch_kCPU, or a CUDA build of torch on a machine with a GPU.")
  end function choose_device

  !> For C. The host has no name, so that FERRULE_DEVICE can move a model.
  recursive pure function device_name(cuda_device) result(name)
    integer(c_int), intent(in) :: cuda_device
    character(20, c_char) :: name

    name = c_null_char
    if (cuda_device /= on_host) name = "cuda:"//trim(decimal(int(cuda_device, int64)))//c_null_char
  end function device_name

end module ferrule_ftorch_devices
