!> A drop-in for CP2K's module of this name: see docs/cp2k.md. A failure ends the program.
module torch_api
  use ferrule_torch_arrays, only: torch_tensor_data_ptr, torch_tensor_from_array, &
    torch_tensor_reset_from_array
  use ferrule_torch_dicts, only: torch_dict_clone, torch_dict_create, torch_dict_get, &
    torch_dict_insert, torch_dict_release, torch_dict_type
  use ferrule_torch_models, only: torch_model_disable_parameter_gradients, torch_model_forward, &
    torch_model_forward_mol_tensor, torch_model_freeze, torch_model_freeze_preserving_method, &
    torch_model_get_attr, torch_model_load, torch_model_load_with_metadata, &
    torch_model_read_metadata, torch_model_release, torch_model_remap_device_constants, &
    torch_model_type
  use ferrule_torch_tensors, only: torch_allow_tf32, torch_cuda_device_count, &
    torch_cuda_is_available, torch_tensor_backward, torch_tensor_backward_scalar, &
    torch_tensor_expand_dim, torch_tensor_grad, torch_tensor_grad_batch3, &
    torch_tensor_item_double, torch_tensor_narrow, torch_tensor_release, &
    torch_tensor_to_device_leaf, torch_tensor_type, torch_tensor_weighted_sum, torch_use_cuda
  implicit none (type, external)
  public
end module torch_api
