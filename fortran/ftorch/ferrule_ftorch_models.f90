!> The models of `ftorch`.
module ferrule_ftorch_models
  use, intrinsic :: iso_c_binding, only: c_char, c_int, c_int32_t, c_null_ptr, c_ptr
  use, intrinsic :: iso_fortran_env, only: int64, output_unit
  use ferrule_autograd_c, only: ferrule_dict_key, ferrule_dict_size, ferrule_model_follow_ftorch, &
    ferrule_model_forward_tensors, ferrule_model_parameters, ferrule_model_save, &
    ferrule_tensor_mark_written
  use ferrule_c, only: c_array, c_flag, c_load_options, error_argument, &
    ferrule_dict_get, ferrule_dict_release, ferrule_model_forward, ferrule_model_load, &
    ferrule_tensor_describe, handle_kind, null_handle, status_kind, status_ok
  use ferrule_errors, only: require
  use ferrule_ftorch_devices, only: choose_device, device_name
  use ferrule_ftorch_owners, only: empty, handle_of, holds_model, holds_tensor, owner, renew
  use ferrule_ftorch_tensors, only: give_back, lend, require_made, take_handle, torch_tensor, &
    writable_handle
  use ferrule_strings, only: c_string, copy_text, decimal, keep_c_string
  implicit none (type, external)
  private
  public :: torch_model, torch_model_load, torch_model_forward, torch_model_save, &
    torch_model_parameters, torch_model_print_parameters, torch_model_is_training, &
    torch_model_delete

  character(*), parameter :: forward = "torch_model_forward"

  type :: torch_model
    type(c_ptr) :: p = c_null_ptr  !! Not null while it is live, and no address of torch's.
    type(owner), allocatable, private :: state
    logical, private :: training = .false., writes_inputs = .false.
  contains
    procedure :: print_parameters => torch_model_print_parameters
    procedure :: is_training => torch_model_is_training
  end type torch_model

contains

  recursive subroutine torch_model_load(model, filename, device_type, device_index, requires_grad, &
      is_training)
    type(torch_model), intent(inout) :: model
    character(*), intent(in) :: filename
    integer(c_int), intent(in) :: device_type
    integer, intent(in), optional :: device_index
    logical, intent(in), optional :: requires_grad, is_training
    character(*), parameter :: caller = "torch_model_load"
    character(:, c_char), allocatable, target :: device
    type(c_load_options) :: options
    integer(handle_kind) :: handle
    integer(c_int32_t) :: writes_inputs

    if (present(requires_grad)) continue  ! Each call of torch_model_forward decides that.
    call keep_c_string(device_name(choose_device(device_type, device_index, caller)), device, &
      options%device)
    handle = null_handle
    call require(ferrule_model_load(c_string(filename), options, handle), caller)
    call renew(model%state, model%p, holds_model, handle)
    call require(ferrule_model_follow_ftorch(handle, writes_inputs), caller)
    model%writes_inputs = writes_inputs /= 0
    model%training = c_flag(is_training) /= 0
  end subroutine torch_model_load

  recursive subroutine torch_model_delete(model)
    type(torch_model), intent(inout) :: model

    call empty(model%state, model%p, "torch_model_delete")
    model%training = .false.
  end subroutine torch_model_delete

  recursive logical function torch_model_is_training(self) result(is_training)
    class(torch_model), intent(in) :: self

    is_training = self%training
  end function torch_model_is_training

  !> Writes the results into the memory of the outputs, with their graph if `requires_grad`.
  recursive subroutine torch_model_forward(model, input_tensors, output_tensors, requires_grad)
    type(torch_model), intent(in) :: model
    ! Programs pass `[x]` and `[y]`, which rules out intent(inout).
    ! allow(missing-intent)
    type(torch_tensor), target :: input_tensors(:), output_tensors(:)
    logical, intent(in), optional :: requires_grad
    type(c_array), target :: few(16)
    type(c_array), allocatable, target :: many(:)
    logical :: keeps_graph

    keeps_graph = .false.
    if (present(requires_grad)) keeps_graph = requires_grad
    if (keeps_graph .or. model%training) then
      call forward_in_torch(model, input_tensors, output_tensors, keeps_graph)
    else if (size(input_tensors) + size(output_tensors) <= size(few)) then
      call infer(model, input_tensors, output_tensors, few)
    else
      allocate (many(size(input_tensors) + size(output_tensors)))
      call infer(model, input_tensors, output_tensors, many)
    end if
  end subroutine torch_model_forward

  recursive subroutine infer(model, inputs, outputs, arrays)
    type(torch_model), intent(in) :: model
    type(torch_tensor), intent(in), target :: inputs(:), outputs(:)
    type(c_array), intent(out), target :: arrays(size(inputs) + size(outputs))
    integer(handle_kind) :: handle
    integer(status_kind) :: status
    integer(c_int32_t) :: i, input_count, output_count

    input_count = size(inputs, kind=c_int32_t)
    output_count = size(outputs, kind=c_int32_t)
    do i = 1, input_count
      call locate(inputs(i), arrays(i))
    end do
    do i = 1, output_count
      call locate(outputs(i), arrays(input_count + i))
    end do
    handle = null_handle
    if (allocated(model%state)) handle = model%state%handle
    status = ferrule_model_forward(handle, arrays, input_count, arrays(input_count + 1:), &
      output_count)
    if (status /= status_ok) call require(status, forward)
    do i = 1, output_count
      handle = outputs(i)%state%handle
      if (handle /= null_handle) call require(ferrule_tensor_mark_written(handle), forward)
    end do
  end subroutine infer

  recursive subroutine locate(tensor, array)
    type(torch_tensor), intent(in), target :: tensor
    type(c_array), intent(out), target :: array

    if (allocated(tensor%state)) then
      if (tensor%state%content == holds_tensor .and. tensor%state%handle == null_handle) then
        array = tensor%state%array
        return
      end if
    end if
    call require_made(tensor, forward)
    call require(ferrule_tensor_describe(tensor%state%handle, array), forward)
  end subroutine locate

  recursive subroutine forward_in_torch(model, inputs, outputs, keeps_graph)
    type(torch_model), intent(in) :: model
    type(torch_tensor), intent(inout), target :: inputs(:), outputs(:)
    logical, intent(in) :: keeps_graph
    integer(handle_kind) :: sources(size(inputs)), targets(size(outputs))
    integer :: i

    do i = 1, size(outputs)
      targets(i) = writable_handle(outputs(i), forward)
    end do
    do i = 1, size(inputs)
      ! A graph that the model writes to an input needs a handle that lasts.
      if (model%writes_inputs) sources(i) = writable_handle(inputs(i), forward)
      sources(i) = lend(inputs(i), forward)
    end do
    call require(ferrule_model_forward_tensors(handle_of(model%state), sources, &
      size(sources, kind=c_int32_t), targets, size(targets, kind=c_int32_t), c_flag(keeps_graph), &
      c_flag(model%training)), forward)
    call give_back(inputs, sources)
  end subroutine forward_in_torch

  !> Writes the model as TorchScript, with its present weights.
  recursive subroutine torch_model_save(model, filename)
    type(torch_model), intent(in) :: model
    character(*), intent(in) :: filename

    call require(ferrule_model_save(handle_of(model%state), c_string(filename)), "torch_model_save")
  end subroutine torch_model_save

  !> Binds one tensor to each of the model's own parameters: writing to it changes the model.
  recursive subroutine torch_model_parameters(model, output_tensors)
    type(torch_model), intent(in) :: model
    type(torch_tensor), intent(inout) :: output_tensors(:)
    character(*), parameter :: caller = "torch_model_parameters"
    character(:), allocatable :: name
    integer(handle_kind) :: parameters
    integer(int64) :: count, i

    call list_parameters(model, parameters, count, caller)
    if (count /= size(output_tensors)) then
      call require(error_argument, caller, "The model has "//trim(decimal(count))// &
        " parameters, but output_tensors has "//trim(decimal(size(output_tensors, kind=int64)))// &
        " elements. Pass one for each: torch_model_print_parameters lists them.")
    end if
    do i = 1, count
      call get_parameter(parameters, i, name, output_tensors(i), caller)
    end do
    call require(ferrule_dict_release(parameters), caller)
  end subroutine torch_model_parameters

  !> Writes the name and the values of each parameter to standard output.
  recursive subroutine torch_model_print_parameters(self)
    class(torch_model), intent(in) :: self
    character(*), parameter :: caller = "torch_model_print_parameters"
    character(:), allocatable :: name
    type(torch_tensor) :: tensor
    integer(handle_kind) :: parameters
    integer(int64) :: count, i

    call list_parameters(self, parameters, count, caller)
    do i = 1, count
      call get_parameter(parameters, i, name, tensor, caller)
      write (output_unit, "(2a)") name, ":"
      call tensor%print()
    end do
    call require(ferrule_dict_release(parameters), caller)
  end subroutine torch_model_print_parameters

  recursive subroutine list_parameters(model, parameters, count, caller)
    type(torch_model), intent(in) :: model
    integer(handle_kind), intent(out) :: parameters
    integer(int64), intent(out) :: count
    character(*), intent(in) :: caller

    parameters = null_handle
    call require(ferrule_model_parameters(handle_of(model%state), parameters), caller)
    call require(ferrule_dict_size(parameters, count), caller)
  end subroutine list_parameters

  recursive subroutine get_parameter(parameters, position, name, tensor, caller)
    integer(handle_kind), intent(in) :: parameters
    integer(int64), intent(in) :: position
    character(:), allocatable, intent(out) :: name
    type(torch_tensor), intent(inout) :: tensor
    character(*), intent(in) :: caller
    integer(handle_kind) :: handle
    type(c_ptr) :: address
    integer(int64) :: length

    call require(ferrule_dict_key(parameters, position - 1, address, length), caller)
    call copy_text(address, length, name)
    handle = null_handle
    call require(ferrule_dict_get(parameters, c_string(name), handle), caller)
    call take_handle(tensor, handle, caller)
  end subroutine get_parameter

end module ferrule_ftorch_models
