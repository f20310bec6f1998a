!> The part of `ftorch` for losses.
module ftorch_loss
  use ferrule_ftorch_operators, only: torch_loss_cross_entropy, torch_loss_l1, torch_loss_mse
  use ferrule_ftorch_tensors, only: torch_tensor
  use ftorch_types, only: torch_kMean, torch_kNone, torch_kSum
  implicit none (type, external)
  public

end module ftorch_loss
