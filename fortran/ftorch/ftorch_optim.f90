!> The part of `ftorch` for optimisers.
module ftorch_optim
  use ferrule_ftorch_optimizers, only: torch_optim, torch_optim_Adam, torch_optim_AdamW, &
    torch_optim_delete, torch_optim_SGD, torch_optim_step, torch_optim_zero_grad
  use ferrule_ftorch_tensors, only: torch_tensor
  use ftorch_types, only: ftorch_int
  implicit none (type, external)
  public

end module ftorch_optim
