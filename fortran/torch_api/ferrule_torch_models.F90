!> The models of torch_api.
module ferrule_torch_models
  use, intrinsic :: iso_c_binding, only: c_char, c_int32_t, c_ptr
  use, intrinsic :: iso_fortran_env, only: int32, int64, real64
  use ferrule_attributes, only: read_attribute
  use ferrule_c, only: c_array, c_load_options, device_cpu, error_argument, error_key, &
    ferrule_dict_create, ferrule_dict_get, ferrule_dict_release, ferrule_file_metadata, &
    ferrule_model_call, ferrule_model_disable_parameter_gradients, ferrule_model_freeze, &
    ferrule_model_load, ferrule_model_metadata, ferrule_model_release, &
    ferrule_model_remap_devices, ferrule_tensor_describe, ferrule_tensor_to_host, handle_kind, &
    null_handle, status_kind, threads_as_cp2k
  use ferrule_errors, only: require, require_reversed
  use ferrule_strings, only: c_string, copy_text, decimal, keep_c_string
  use ferrule_torch_dicts, only: torch_dict_type
  use ferrule_torch_tensors, only: active_device, torch_tensor_type
  implicit none (type, external)
  private
  public :: torch_model_type, torch_model_load, torch_model_load_with_metadata, &
    torch_model_forward, torch_model_forward_mol_tensor, torch_model_freeze, &
    torch_model_freeze_preserving_method, torch_model_disable_parameter_gradients, &
    torch_model_remap_device_constants, torch_model_get_attr, torch_model_read_metadata, &
    torch_model_release

  type :: torch_model_type
    integer(handle_kind) :: handle = null_handle
  end type torch_model_type

  !> Explicit kinds cover the default integer, whichever it is.
  interface torch_model_get_attr
    module procedure get_int32, get_int64, get_real64, get_text, get_text_list
  end interface torch_model_get_attr

contains

  !> Loads a model onto the active device, in evaluation mode.
  recursive subroutine torch_model_load(model, filename)
    type(torch_model_type), intent(inout) :: model
    character(*), intent(in) :: filename
    character(:, c_char), allocatable, target :: device
    type(c_load_options) :: options

    call keep_c_string(active_device, device, options%device)
    options%threads = threads_as_cp2k
    call require(ferrule_model_load(c_string(filename), options, model%handle), "torch_model_load")
  end subroutine torch_model_load

  !> The same, with two entries of metadata, which are empty if missing.
  recursive subroutine torch_model_load_with_metadata(model, filename, key1, value1, key2, value2)
    type(torch_model_type), intent(inout) :: model
    character(*), intent(in) :: filename, key1, key2
    character(:), allocatable, intent(out) :: value1, value2
    character(*), parameter :: caller = "torch_model_load_with_metadata"
    integer(status_kind) :: status
    type(c_ptr) :: address
    integer(int64) :: length

    call torch_model_load(model, filename)
    status = ferrule_model_metadata(model%handle, c_string(key1), address, length)
    call take_metadata(status, address, length, caller, value1)
    status = ferrule_model_metadata(model%handle, c_string(key2), address, length)
    call take_metadata(status, address, length, caller, value2)
  end subroutine torch_model_load_with_metadata

  !> One entry of a file's metadata, which is empty if missing. The model is not loaded.
  recursive function torch_model_read_metadata(filename, key) result(value)
    character(*), intent(in) :: filename, key
    character(:), allocatable :: value
    integer(status_kind) :: status
    type(c_ptr) :: address
    integer(int64) :: length

    status = ferrule_file_metadata(c_string(filename), c_string(key), address, length)
    call take_metadata(status, address, length, "torch_model_read_metadata", value)
  end function torch_model_read_metadata

  recursive subroutine take_metadata(status, address, length, caller, value)
    integer(status_kind), intent(in) :: status
    type(c_ptr), intent(in) :: address
    integer(int64), intent(in) :: length
    character(*), intent(in) :: caller
    character(:), allocatable, intent(out) :: value

    if (status == error_key) then
      value = ""
    else
      call require(status, caller)
      call copy_text(address, length, value)
    end if
  end subroutine take_metadata

  !> Runs the model on `inputs`, and replaces the entries of the existing dict `outputs`.
  recursive subroutine torch_model_forward(model, inputs, outputs)
    type(torch_model_type), intent(in) :: model
    type(torch_dict_type), intent(in) :: inputs
    type(torch_dict_type), intent(inout) :: outputs

    call call_with_dict(model, "forward", inputs, outputs%handle, "torch_model_forward")
  end subroutine torch_model_forward

  !> Runs a named method that returns one tensor, which stays on its device and in the graph.
  recursive subroutine torch_model_forward_mol_tensor(model, method_name, inputs, output)
    type(torch_model_type), intent(in) :: model
    character(*), intent(in) :: method_name
    type(torch_dict_type), intent(in) :: inputs
    type(torch_tensor_type), intent(inout) :: output
    character(*), parameter :: caller = "torch_model_forward_mol_tensor"
    integer(handle_kind) :: results
    type(c_array) :: array

    results = null_handle
    call require(ferrule_dict_create(results), caller)
    call call_with_dict(model, method_name, inputs, results, caller)
    call require(ferrule_dict_get(results, c_string("output"), output%handle), caller)
    call require(ferrule_dict_release(results), caller)
    ! On the host, make it contiguous so that torch_tensor_data_ptr can take it.
    call require(ferrule_tensor_describe(output%handle, array), caller)
    if (array%device_type /= device_cpu) return
    call require(ferrule_tensor_to_host((output%handle), output%handle), caller)
  end subroutine torch_model_forward_mol_tensor

  recursive subroutine call_with_dict(model, method, inputs, results, caller)
    type(torch_model_type), intent(in) :: model
    character(*), intent(in) :: method, caller
    type(torch_dict_type), intent(in) :: inputs
    integer(handle_kind), intent(in) :: results

    ! To C, a null dict would mean a call with no arguments.
    if (inputs%handle == null_handle) then
      call require(error_argument, caller, "The dict of inputs is null. Create the dict first.")
    end if
    call require_reversed(ferrule_model_call(model%handle, c_string(method), [null_handle], &
      0_c_int32_t, inputs%handle, results), caller)
  end subroutine call_with_dict

  !> Folds weights and attributes into the code. It may be called again.
  recursive subroutine torch_model_freeze(model)
    type(torch_model_type), intent(in) :: model

    call require(ferrule_model_freeze(model%handle), "torch_model_freeze")
  end subroutine torch_model_freeze

  !> The same, keeping the method `method_name`.
  recursive subroutine torch_model_freeze_preserving_method(model, method_name)
    type(torch_model_type), intent(in) :: model
    character(*), intent(in) :: method_name

    call require(ferrule_model_freeze(model%handle, c_string(method_name)), &
      "torch_model_freeze_preserving_method")
  end subroutine torch_model_freeze_preserving_method

  recursive subroutine torch_model_disable_parameter_gradients(model)
    type(torch_model_type), intent(in) :: model

    call require(ferrule_model_disable_parameter_gradients(model%handle), &
      "torch_model_disable_parameter_gradients")
  end subroutine torch_model_disable_parameter_gradients

  !> Rewrites devices that are baked into attributes and code to the one that the model is on.
  recursive subroutine torch_model_remap_device_constants(model)
    type(torch_model_type), intent(in) :: model

    call require(ferrule_model_remap_devices(model%handle), "torch_model_remap_device_constants")
  end subroutine torch_model_remap_device_constants

  recursive subroutine torch_model_release(model)
    type(torch_model_type), intent(inout) :: model

    call require(ferrule_model_release(model%handle), "torch_model_release")
  end subroutine torch_model_release

#define SPECIFIC get_int32
#define NUMBER_TYPE integer(int32)
#include "../torch_api/torch_number.inc"

#define SPECIFIC get_int64
#define NUMBER_TYPE integer(int64)
#include "../torch_api/torch_number.inc"

#define SPECIFIC get_real64
#define NUMBER_TYPE real(real64)
#include "../torch_api/torch_number.inc"

  recursive subroutine get_text(model, key, dest)
    type(torch_model_type), intent(in) :: model
    character(*), intent(in) :: key
    character(*), intent(out) :: dest
    integer(status_kind) :: status
    character(:), allocatable :: text, message

    call read_attribute(model%handle, key, text, status, message)
    call require(status, "torch_model_get_attr", message)
    call require_room(key, len_trim(text, int64), len(dest, int64))
    dest = text
  end subroutine get_text

  recursive subroutine get_text_list(model, key, dest)
    type(torch_model_type), intent(in) :: model
    character(*), intent(in) :: key
    character(*), allocatable, intent(out) :: dest(:)
    integer(status_kind) :: status
    character(:), allocatable :: message
    ! As a component, the list does not set off gfortran's false warning about its length.
    type :: text_list
      character(:), allocatable :: entries(:)
    end type text_list
    type(text_list) :: list

    call read_attribute(model%handle, key, list%entries, status, message)
    call require(status, "torch_model_get_attr", message)
    call require_room(key, maxval(len_trim(list%entries, int64)), len(dest, int64))
    allocate (dest(size(list%entries)))
    dest(:) = list%entries
  end subroutine get_text_list

  recursive subroutine require_room(key, needed, room)
    character(*), intent(in) :: key
    integer(int64), intent(in) :: needed, room

    if (needed <= room) return
    call require(error_argument, "torch_model_get_attr", "Attribute '"//trim(key)//"' needs "// &
      trim(decimal(needed))//" characters, but dest has "//trim(decimal(room))// &
      ". Declare it longer.")
  end subroutine require_room

end module ferrule_torch_models
