!> Runs published models as their own callers do. Its arguments are the folder of models and a file
!> to preload. Arrays come from and go to files in the working directory: three extents, then real64
!> values.
program published
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64
  use ferrule, only: ferrule_model, ferrule_view
  use torch_api, only: torch_allow_tf32, torch_dict_create, torch_dict_get, torch_dict_insert, &
    torch_dict_release, torch_dict_type, torch_model_forward, torch_model_forward_mol_tensor, &
    torch_model_freeze, torch_model_freeze_preserving_method, torch_model_get_attr, &
    torch_model_load, torch_model_load_with_metadata, torch_model_read_metadata, &
    torch_model_release, torch_model_remap_device_constants, torch_model_type, &
    torch_tensor_backward, torch_tensor_backward_scalar, torch_tensor_data_ptr, &
    torch_tensor_from_array, torch_tensor_grad, torch_tensor_item_double, torch_tensor_release, &
    torch_tensor_type, torch_tensor_weighted_sum
  implicit none (type, external)

  character(:), allocatable :: name

  call potential("allegro_water", single=.false.)
  call potential("nequip_molecule", single=.true.)
  call potential("mace_copper", single=.false.)
  call native_potential("allegro_water")
  call native_potential("nequip_water")
  call native_potential("nequip_molecule")
  call native_potential("mace_water")
  call native_potential("mace_copper")
  call deepmd()
  call mima()
  call pao()
  call functional()
  call check(live_handles() == 0, "no handle is left")
  print "(a)", "done"

contains

  include "checks.inc"

  !> Padded with blanks, as CP2K's names are.
  function model_file()
    character(1024) :: model_file

    model_file = trim(argument(1))//"/"//name//"/model.pt"
  end function model_file

  function cube(key)
    character(*), intent(in) :: key
    real(real64), allocatable :: cube(:, :, :)
    integer(int64) :: extents(3)
    integer :: unit

    open (newunit=unit, file=name//"."//key//".in", access="stream", action="read")
    read (unit) extents
    allocate (cube(extents(1), extents(2), extents(3)))
    read (unit) cube
    close (unit)
  end function cube

  function matrix(key)
    character(*), intent(in) :: key
    real(real64), allocatable :: matrix(:, :)

    matrix = sum(cube(key), 3)
  end function matrix

  function vector(key)
    character(*), intent(in) :: key
    real(real64), allocatable :: vector(:)

    vector = sum(matrix(key), 2)
  end function vector

  subroutine store(key, values)
    character(*), intent(in) :: key
    real(real64), intent(in) :: values(:)
    integer :: unit

    open (newunit=unit, file=name//"."//key//".out", access="stream", action="write")
    write (unit) values
    close (unit)
  end subroutine store

  !> The dict takes over from the handle at once.
  subroutine hand_over(dict, key, tensor)
    type(torch_dict_type), intent(inout) :: dict
    character(*), intent(in) :: key
    type(torch_tensor_type), intent(inout) :: tensor

    call torch_dict_insert(dict, key, tensor)
    call torch_tensor_release(tensor)
  end subroutine hand_over

  subroutine store_entry(outputs, key, ndims, single)
    type(torch_dict_type), intent(in) :: outputs
    character(*), intent(in) :: key
    integer, intent(in) :: ndims
    logical, intent(in) :: single
    type(torch_tensor_type) :: tensor
    real(real32), pointer :: single_2(:, :), single_3(:, :, :)
    real(real64), pointer :: double_2(:, :), double_3(:, :, :)

    call torch_dict_get(outputs, key, tensor)
    if (single .and. ndims == 2) then
      call torch_tensor_data_ptr(tensor, single_2)
      call store(key, [real(single_2, real64)])
    else if (single) then
      call torch_tensor_data_ptr(tensor, single_3)
      call store(key, [real(single_3, real64)])
    else if (ndims == 2) then
      call torch_tensor_data_ptr(tensor, double_2)
      call store(key, [double_2])
    else
      call torch_tensor_data_ptr(tensor, double_3)
      call store(key, [double_3])
    end if
    call torch_tensor_release(tensor)
  end subroutine store_entry

  subroutine potential(folder, single)
    character(*), intent(in) :: folder
    logical, intent(in) :: single
    character(*), parameter :: real_keys(3) = [character(15) :: "pos", "edge_cell_shift", "cell"]
    type :: real_input
      real(real32), allocatable :: single(:, :)
      real(real64), allocatable :: double(:, :)
    end type real_input
    type(real_input), allocatable :: reals(:)
    integer(int64), allocatable :: edges(:, :), types(:)
    type(torch_model_type) :: model
    type(torch_dict_type) :: inputs, outputs
    type(torch_tensor_type) :: tensor
    character(:), allocatable :: text
    real(real64) :: cutoff
    integer :: i

    name = folder
    text = torch_model_read_metadata(model_file(), "r_max")
    read (text, *) cutoff
    call store("r_max", [cutoff])
    call torch_allow_tf32(torch_model_read_metadata(model_file(), "allow_tf32") == "1")
    call torch_model_load(model, model_file())
    call torch_model_freeze(model)
    call torch_model_freeze(model)

    call torch_dict_create(inputs)
    allocate (reals(3))
    do i = 1, 3
      reals(i)%double = matrix(trim(real_keys(i)))
      reals(i)%single = real(reals(i)%double, real32)
      if (single) call torch_tensor_from_array(tensor, reals(i)%single)
      if (.not. single) call torch_tensor_from_array(tensor, reals(i)%double)
      call hand_over(inputs, real_keys(i), tensor)
    end do
    edges = int(matrix("edge_index"), int64)
    call torch_tensor_from_array(tensor, edges)
    call hand_over(inputs, "edge_index", tensor)
    types = int(vector("atom_types"), int64)
    call torch_tensor_from_array(tensor, types)
    call hand_over(inputs, "atom_types", tensor)

    call torch_dict_create(outputs)
    call torch_model_forward(model, inputs, outputs)
    call torch_model_forward(model, inputs, outputs)
    call torch_dict_release(inputs)
    deallocate (reals, edges, types)
    call store_entry(outputs, "atomic_energy", 2, single)
    call store_entry(outputs, "forces", 2, single)
    call store_entry(outputs, "virial", merge(2, 3, name == "mace_copper"), single)
    if (name /= "mace_copper") call store_entry(outputs, "total_energy", 2, single)
    call torch_dict_release(outputs)
    call torch_model_release(model)
  end subroutine potential

  !> On the native engine, by views, after a first call with fewer edges.
  subroutine native_potential(folder)
    character(*), intent(in) :: folder
    type(ferrule_model) :: net
    real(real64), allocatable, target :: pos(:, :), shifts(:, :), cell(:, :), forces(:, :)
    real(real64), allocatable, target :: energies(:, :), virial(:, :, :), total(:, :)
    integer(int64), allocatable, target :: edges(:, :), types(:)
    type(ferrule_view), allocatable :: outputs(:)
    integer :: last

    name = folder
    pos = matrix("pos")
    shifts = matrix("edge_cell_shift")
    cell = matrix("cell")
    edges = int(matrix("edge_index"), int64)
    types = int(vector("atom_types"), int64)
    allocate (forces, mold=pos)
    allocate (energies(1, size(types)), virial(3, 3, 1), total(1, 1), source=0.0_real64)
    outputs = [ferrule_view(energies, "atomic_energy"), ferrule_view(forces, "forces")]
    if (name == "mace_copper") then
      outputs = [outputs, ferrule_view(virial(:, :, 1), "virial")]
    else if (name /= "mace_water") then
      outputs = [outputs, ferrule_view(virial, "virial"), ferrule_view(total, "total_energy")]
    end if
    call net%load(model_file(), engine="native")
    do last = size(edges, 1) - 1, size(edges, 1)
      call net%forward([ferrule_view(pos, "pos"), ferrule_view(cell, "cell"), &
        ferrule_view(shifts(:, :last), "edge_cell_shift"), &
        ferrule_view(edges(:last, :), "edge_index"), ferrule_view(types, "atom_types")], outputs)
    end do
    call store("atomic_energy.native", [energies])
    call store("forces.native", [forces])
    call store("virial.native", [virial])
    call store("total_energy.native", [total])
    call net%release()
  end subroutine native_potential

  subroutine deepmd()
    type(ferrule_model) :: net
    real(real64), allocatable, target :: coord(:, :, :), box(:, :), force(:, :, :)
    real(real64), target :: energy(1, 1)
    integer(int64), allocatable, target :: types(:, :)

    name = "deepmd_molecule"
    coord = cube("coord")
    box = matrix("box")
    types = int(matrix("atype"), int64)
    allocate (force, mold=coord)
    call net%load(model_file(), preload=argument(2))
    call net%forward([ferrule_view(coord), ferrule_view(types), ferrule_view(box)], &
      [ferrule_view(energy, "energy"), ferrule_view(force, "force")])
    call store("energy", [energy])
    call store("force", [force])
    call net%release()
  end subroutine deepmd

  subroutine mima()
    real(real64), allocatable, target :: wind(:, :), lat(:, :), pressure(:, :), drag(:, :)
    type(ferrule_model) :: net
    type(torch_model_type) :: model
    type(torch_dict_type) :: inputs, outputs
    type(torch_tensor_type) :: tensor

    name = "mima_drag"
    wind = matrix("wind")
    lat = matrix("lat")
    pressure = matrix("pressure")
    allocate (drag, mold=wind)
    call net%load(model_file())
    call net%forward([ferrule_view(wind), ferrule_view(lat), ferrule_view(pressure)], &
      [ferrule_view(drag)])
    call store("output.views", [drag])
    call net%release()

    call torch_model_load(model, model_file())
    call torch_dict_create(inputs)
    call torch_tensor_from_array(tensor, pressure)
    call hand_over(inputs, "pressure", tensor)
    call torch_tensor_from_array(tensor, wind)
    call hand_over(inputs, "wind", tensor)
    call torch_tensor_from_array(tensor, lat)
    call hand_over(inputs, "lat", tensor)
    call torch_dict_create(outputs)
    call torch_model_forward(model, inputs, outputs)
    call store_entry(outputs, "output", 2, single=.false.)
    call torch_dict_release(inputs)
    call torch_dict_release(outputs)
    call torch_model_release(model)
  end subroutine mima

  subroutine pao()
    type(torch_model_type) :: models(2)
    real(real32) :: blocks(5, 4, 1, 4), slopes(3, 12, 4)
    character(80), allocatable :: kinds(:)
    character(80) :: basis
    real(real64) :: cutoff
    integer :: atom, version

    name = "pao_hydrogen"
    call torch_model_load(models(1), model_file())
    call torch_model_load(models(2), model_file())
    call torch_model_freeze(models(2))
    call torch_model_get_attr(models(2), "pao_model_version", version)
    call torch_model_get_attr(models(2), "cutoff", cutoff)
    call torch_model_get_attr(models(2), "prim_basis_name", basis)
    call torch_model_get_attr(models(2), "all_kind_names", kinds)
    call check(version == 2 .and. cutoff == 3 .and. basis == "DZVP-MOLOPT-GTH" .and. &
      all(kinds == ["H", "O"]), "PAO's attributes, after freezing")
    !$omp parallel do num_threads(4)
    do atom = 1, 4
      call pao_atom(models(1 + mod(atom, 2)), blocks(:, :, :, atom), slopes(:, :, atom))
    end do
    call store("xblock", [real(blocks, real64)])
    call store("edge_vectors_grad", [real(slopes, real64)])
    call torch_model_release(models(1))
    call torch_model_release(models(2))
  end subroutine pao

  subroutine pao_atom(model, xblock, slope)
    type(torch_model_type), intent(in) :: model
    real(real32), intent(out) :: xblock(:, :, :), slope(:, :)
    integer(int64), allocatable :: types(:), edges(:, :), central(:, :)
    real(real32), allocatable :: vectors(:, :), ones(:, :, :)
    real(real32), pointer :: predicted(:, :, :), derivative(:, :)
    type(torch_dict_type) :: inputs, outputs
    type(torch_tensor_type) :: tensor, leaf, outer

    !$omp critical
    types = int(vector("atom_types"), int64)
    edges = int(matrix("edge_index"), int64)
    central = int(matrix("central_edge_index"), int64)
    vectors = real(matrix("edge_vectors"), real32)
    !$omp end critical
    call torch_dict_create(inputs)
    call torch_tensor_from_array(tensor, types)
    call hand_over(inputs, "atom_types", tensor)
    call torch_tensor_from_array(tensor, edges)
    call hand_over(inputs, "edge_index", tensor)
    call torch_tensor_from_array(tensor, central)
    call hand_over(inputs, "central_edge_index", tensor)
    call torch_tensor_from_array(leaf, vectors, requires_grad=.true.)
    call torch_dict_insert(inputs, "edge_vectors", leaf)
    call torch_dict_create(outputs)
    call torch_model_forward(model, inputs, outputs)

    call torch_dict_get(outputs, "xblock", tensor)
    call torch_tensor_data_ptr(tensor, predicted)
    xblock = predicted
    allocate (ones, mold=predicted)
    ones = 1
    call torch_tensor_from_array(outer, ones)
    call torch_tensor_backward(tensor, outer)
    call torch_tensor_grad(leaf, tensor)
    call torch_tensor_data_ptr(tensor, derivative)
    slope = derivative
    call torch_tensor_release(tensor)
    call torch_tensor_release(leaf)
    call torch_tensor_release(outer)
    call torch_dict_release(inputs)
    call torch_dict_release(outputs)
  end subroutine pao_atom

  !> Slater exchange, against its closed form.
  subroutine functional()
    real(real64), parameter :: slater = -0.75_real64*(3/acos(-1.0_real64))**(1/3.0_real64)
    real(real64), parameter :: n(4) = [0.1_real64, 0.5_real64, 1.0_real64, 7.0_real64]
    real(real64), allocatable :: density(:, :), weights(:)
    real(real64), pointer :: potential(:, :)
    character(:), allocatable :: features, version
    type(torch_model_type) :: model
    type(torch_dict_type) :: inputs
    type(torch_tensor_type) :: density_tensor, weights_tensor, tensor, energy

    name = "gauxc_lda"
    call torch_model_load_with_metadata(model, model_file(), "features", features, &
      "protocol_version", version)
    call check(index(features, "density") > 0 .and. len(version) == 1, "the functional's metadata")
    call torch_model_remap_device_constants(model)
    call torch_model_freeze_preserving_method(model, "get_exc_density")
    density = spread(n/2, 2, 2)
    weights = [4, 3, 2, 1]
    call torch_dict_create(inputs)
    call torch_tensor_from_array(density_tensor, density, requires_grad=.true.)
    call torch_tensor_from_array(weights_tensor, weights)
    call torch_dict_insert(inputs, "density", density_tensor)
    call torch_dict_insert(inputs, "grid_weights", weights_tensor)
    call torch_model_forward_mol_tensor(model, "get_exc_density", inputs, tensor)
    call torch_tensor_weighted_sum(tensor, weights_tensor, energy)
    call check(abs(torch_tensor_item_double(energy)/(slater*sum(weights*n**(4/3.0_real64))) - 1) &
      < 1.0e-12_real64, "the exchange energy")
    call torch_tensor_backward_scalar(energy)
    call torch_tensor_grad(density_tensor, tensor)
    call torch_tensor_data_ptr(tensor, potential)
    call check(all(abs(potential/spread(4*slater*weights*n**(1/3.0_real64)/3, 2, 2) - 1) &
      < 1.0e-12_real64), "the exchange potential")
    call torch_tensor_release(density_tensor)
    call torch_tensor_release(weights_tensor)
    call torch_tensor_release(tensor)
    call torch_tensor_release(energy)
    call torch_dict_release(inputs)
    call torch_model_release(model)
  end subroutine functional

end program published
