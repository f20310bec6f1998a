!> The part of `ftorch` that names devices.
module ftorch_devices
  use ftorch_types, only: torch_kCPU, torch_kCUDA, torch_kHIP, torch_kMPS, torch_kXPU
  implicit none (type, external)
  public

end module ftorch_devices
