!> The part of `ftorch` for models.
module ftorch_model
  use ferrule_ftorch_models, only: torch_model, torch_model_delete, torch_model_forward, &
    torch_model_is_training, torch_model_load, torch_model_parameters, &
    torch_model_print_parameters, torch_model_save
  use ferrule_ftorch_tensors, only: torch_tensor
  use ftorch_types, only: ftorch_int, torch_kCPU, torch_kCUDA, torch_kHIP, torch_kMPS, torch_kXPU
  implicit none (type, external)
  public

end module ftorch_model
