!> The constants of the drop-in for FTorch. Their values are torch's.
module ftorch_types
  use, intrinsic :: iso_c_binding, only: c_int
  use, intrinsic :: iso_fortran_env, only: int32
  implicit none (type, external)
  public
  private :: c_int, int32

  integer, parameter :: ftorch_int = int32

  integer(c_int), parameter :: torch_kCPU = 0, torch_kCUDA = 1, torch_kHIP = 1, torch_kXPU = 12, &
    torch_kMPS = 13

  integer(c_int), parameter :: torch_kUInt8 = 0, torch_kInt8 = 1, torch_kInt16 = 2, &
    torch_kInt32 = 3, torch_kInt64 = 4, torch_kFloat16 = 5, torch_kFloat32 = 6, torch_kFloat64 = 7

  integer(c_int), parameter :: torch_kNone = 0, torch_kMean = 1, torch_kSum = 2

end module ftorch_types
