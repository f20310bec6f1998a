!> Prints the energy of a dimer, through torch_api.
program cp2k_host
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use torch_api, only: torch_dict_create, torch_dict_get, torch_dict_insert, torch_dict_type, &
    torch_model_forward, torch_model_freeze, torch_model_load, torch_model_type, &
    torch_tensor_data_ptr, torch_tensor_from_array, torch_tensor_type
  implicit none (type, external)
  real(real64), allocatable :: positions(:, :), shifts(:, :), cell(:, :)
  integer(int64), allocatable :: edges(:, :), species(:)
  real(real64), pointer :: energies(:, :)
  type(torch_model_type) :: model
  type(torch_dict_type) :: inputs, outputs
  type(torch_tensor_type) :: tensor
  character(4096) :: path

  call get_command_argument(1, path)
  call torch_model_load(model, path)
  call torch_model_freeze(model)
  positions = reshape([0, 0, 0, 1, 1, 0], [3, 2])
  edges = reshape([0, 1, 1, 0], [2, 2])
  shifts = 0*positions
  cell = reshape([9, 0, 0, 0, 9, 0, 0, 0, 9], [3, 3])
  species = [0, 1]
  call torch_dict_create(inputs)
  call torch_tensor_from_array(tensor, positions)
  call torch_dict_insert(inputs, "pos", tensor)
  call torch_tensor_from_array(tensor, edges)
  call torch_dict_insert(inputs, "edge_index", tensor)
  call torch_tensor_from_array(tensor, shifts)
  call torch_dict_insert(inputs, "edge_cell_shift", tensor)
  call torch_tensor_from_array(tensor, cell)
  call torch_dict_insert(inputs, "cell", tensor)
  call torch_tensor_from_array(tensor, species)
  call torch_dict_insert(inputs, "atom_types", tensor)
  call torch_dict_create(outputs)
  call torch_model_forward(model, inputs, outputs)
  call torch_dict_get(outputs, "atomic_energy", tensor)
  call torch_tensor_data_ptr(tensor, energies)
  print *, sum(energies)
end program cp2k_host
