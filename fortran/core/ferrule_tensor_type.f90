!> The tensor of torch_api, which the collectives of `ferrule` take too.
module ferrule_tensor_type
  use ferrule_c, only: handle_kind, null_handle
  implicit none (type, external)
  private
  public :: torch_tensor_type

  type :: torch_tensor_type
    integer(handle_kind) :: handle = null_handle
  end type torch_tensor_type

end module ferrule_tensor_type
