!> A drop-in for FTorch's module of this name: see docs/ftorch.md. A failure ends the program.
module ftorch
  ! allow(use-all)
  use ftorch_loss
  ! allow(use-all)
  use ftorch_model
  ! allow(use-all)
  use ftorch_optim
  ! allow(use-all)
  use ftorch_tensor
  ! allow(use-all)
  use ftorch_types
  implicit none (type, external)
  public

  interface torch_delete
    module procedure torch_tensor_delete, torch_model_delete, torch_optim_delete
  end interface torch_delete

end module ftorch
