#include "../include/macros.inc"
!> The model type. docs/fortran.md is its manual.
module ferrule_models
  use, intrinsic :: iso_c_binding, only: c_char, c_int32_t, c_loc, c_ptr
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  use ferrule_arrays, only: ferrule_view, reverse_axes, unpack_views
  use ferrule_attributes, only: read_attribute
  use ferrule_c, only: c_array, c_flag, c_load_options, error_argument, ferrule_file_metadata, &
    ferrule_model_attribute_tensor, ferrule_model_forward, ferrule_model_forward_method, &
    ferrule_model_freeze, ferrule_model_info, ferrule_model_load, &
    ferrule_model_metadata, ferrule_model_release, ferrule_model_reset_state, &
    ferrule_model_restore_state, ferrule_model_save_state, ferrule_tensor_read, handle_kind, &
    null_handle, status_kind, status_ok
  use ferrule_derivatives, only: differentiate_views
  use ferrule_errors, only: discard_tensor, explain, report
  use ferrule_halos, only: ferrule_halo
  use ferrule_strings, only: c_string, copy_text, keep_c_string, significant_length
  implicit none (type, external)
  private
  public :: ferrule_model, ferrule_read_metadata

  character(*), parameter :: bad_seed = "seed is not an integer. Pass one, such as seed=7."

  !> A handle to a loaded model. Copies share the model, so there is no finaliser: release one.
  type :: ferrule_model
    integer(handle_kind) :: handle = null_handle  !! The C interface's ferrule_model.
    logical, private :: reversed = .true.
  contains
    procedure :: load, release, freeze, call_method
    procedure :: save_state, restore_state, reset_state
    procedure :: engine, reason, provenance, info, metadata
    generic :: forward => forward_views, ferrule_forward_real32real32, &
      ferrule_forward_real32real64, ferrule_forward_real64real32, ferrule_forward_real64real64
    generic :: gradient => gradient_views, ferrule_gradient_real32real32, &
      ferrule_gradient_real32real64, ferrule_gradient_real64real32, ferrule_gradient_real64real64
    generic :: tangent => tangent_views, ferrule_tangent_real32real32, &
      ferrule_tangent_real32real64, ferrule_tangent_real64real32, ferrule_tangent_real64real64
    generic :: jacobian => jacobian_views, ferrule_jacobian_real32real32, &
      ferrule_jacobian_real32real64, ferrule_jacobian_real64real32, ferrule_jacobian_real64real64
    generic :: evaluate => ferrule_evaluate_real32real32, ferrule_evaluate_real32real64, &
      ferrule_evaluate_real64real32, ferrule_evaluate_real64real64
    generic :: attribute => attribute_int32, attribute_int64, attribute_real32, attribute_real64, &
      attribute_logical, attribute_text, attribute_int32_list, attribute_int64_list, &
      attribute_real32_list, attribute_real64_list, attribute_text_list, attribute_view
    procedure, private :: forward_views, ferrule_forward_real32real32, &
      ferrule_forward_real32real64, ferrule_forward_real64real32, ferrule_forward_real64real64
    procedure, private :: gradient_views, ferrule_gradient_real32real32, &
      ferrule_gradient_real32real64, ferrule_gradient_real64real32, ferrule_gradient_real64real64
    procedure, private :: tangent_views, ferrule_tangent_real32real32, &
      ferrule_tangent_real32real64, ferrule_tangent_real64real32, ferrule_tangent_real64real64
    procedure, private :: jacobian_views, ferrule_jacobian_real32real32, &
      ferrule_jacobian_real32real64, ferrule_jacobian_real64real32, ferrule_jacobian_real64real64
    procedure, private :: ferrule_evaluate_real32real32, ferrule_evaluate_real32real64, &
      ferrule_evaluate_real64real32, ferrule_evaluate_real64real64
    procedure, private :: attribute_int32, attribute_int64, attribute_real32, attribute_real64, &
      attribute_logical, attribute_text, attribute_int32_list, attribute_int64_list, &
      attribute_real32_list, attribute_real64_list, attribute_text_list, attribute_view
  end type ferrule_model

  interface
#define INTERFACE_ONLY
#define TEMPLATE "../ferrule/model_arrays.inc"
#include "../include/each_real_pair.inc"
  end interface

contains

  !> Loads the file at `path`. A model that is already here is released, but only on success.
  recursive subroutine load(self, path, device, engine, axes, threads, preload, name, &
      allow_pickle, comm, stat, errmsg, seed, precision)
    class(ferrule_model), intent(inout) :: self
    character(*), intent(in) :: path
    character(*), intent(in), optional :: device, engine, axes, preload, name, precision
    integer, intent(in), optional :: threads
    logical, intent(in), optional :: allow_pickle
    integer, intent(in), optional :: comm  !! With mpi_f08, pass comm%mpi_val.
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    class(*), intent(in), optional :: seed  !! An integer of any kind.
    character(:, c_char), allocatable, target :: c_device, c_engine, c_axes, c_preload, c_name
    character(:, c_char), allocatable, target :: c_precision
    integer(c_int32_t), target :: c_comm
    integer(int64), target :: c_seed
    type(c_load_options) :: options
    integer(status_kind) :: status

    if (present(seed)) then
      if (.not. read_integer(seed, c_seed)) then
        call report(error_argument, stat, bad_seed)
        if (present(errmsg)) call explain(error_argument, errmsg, bad_seed)
        return
      end if
      options%seed = c_loc(c_seed)
    end if
    call keep_c_string("reversed", c_axes, options%axes)
    if (present(axes)) then
      if (significant_length(axes) > 0) call keep_c_string(axes, c_axes, options%axes)
    end if
    if (present(device)) call keep_c_string(device, c_device, options%device)
    if (present(engine)) call keep_c_string(engine, c_engine, options%engine)
    if (present(preload)) call keep_c_string(preload, c_preload, options%preload)
    if (present(name)) call keep_c_string(name, c_name, options%name)
    if (present(precision)) call keep_c_string(precision, c_precision, options%precision)
    if (present(threads)) options%threads = int(threads, c_int32_t)
    options%allow_pickle = c_flag(allow_pickle)
    if (present(comm)) then
      c_comm = int(comm, c_int32_t)
      options%comm = c_loc(c_comm)
    end if
    status = ferrule_model_load(c_string(path), options, self%handle)
    if (status == status_ok) self%reversed = c_axes(:significant_length(c_axes)) == "reversed"
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine load

  !> Whether `value` is an integer, which then goes into `number`.
  recursive logical function read_integer(value, number) result(is_integer)
    class(*), intent(in) :: value
    integer(int64), intent(out) :: number

    is_integer = .true.
    select type (value)
    type is (integer(int8))
      number = value
    type is (integer(int16))
      number = value
    type is (integer(int32))
      number = value
    type is (integer(int64))
      number = value
    class default
      number = 0
      is_integer = .false.
    end select
  end function read_integer

  !> Releases the model, for all copies of this handle. Without a model it does nothing.
  recursive subroutine release(self, stat, errmsg)
    class(ferrule_model), intent(inout) :: self
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_model_release(self%handle)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine release

  !> Folds weights and attributes into the code of `forward`, and of `method`.
  recursive subroutine freeze(self, method, stat, errmsg)
    class(ferrule_model), intent(in) :: self
    character(*), intent(in), optional :: method
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    if (present(method)) then
      status = ferrule_model_freeze(self%handle, c_string(method))
    else
      status = ferrule_model_freeze(self%handle)
    end if
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine freeze

  !> Writes all that calls have changed in the model to a file, for a restart.
  recursive subroutine save_state(self, path, stat, errmsg)
    class(ferrule_model), intent(in) :: self
    character(*), intent(in) :: path
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_model_save_state(self%handle, c_string(path))
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine save_state

  !> Continues from a file that `save_state` wrote for the same model.
  recursive subroutine restore_state(self, path, stat, errmsg)
    class(ferrule_model), intent(in) :: self
    character(*), intent(in) :: path
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_model_restore_state(self%handle, c_string(path))
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine restore_state

  !> Goes back to the state that the model had when it was loaded.
  recursive subroutine reset_state(self, stat, errmsg)
    class(ferrule_model), intent(in) :: self
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_model_reset_state(self%handle)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine reset_state

  !> Runs a model with any number of inputs and outputs.
  recursive subroutine forward_views(self, inputs, outputs, stat, errmsg, halo)
    class(ferrule_model), intent(in) :: self
    ! Without `target`, gfortran assumes that what these point to does not change.
    type(ferrule_view), intent(in), target :: inputs(:), outputs(:)
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    class(ferrule_halo), intent(inout), optional :: halo  !! For one rank's part of a graph.
    type(c_array), target :: few(16)
    type(c_array), allocatable, target :: many(:)
    type(c_array), pointer, contiguous :: arrays(:)
    integer(status_kind) :: status
    character(:), allocatable :: message
    integer(c_int32_t) :: input_count, output_count

    if (present(halo)) then
      call differentiate_views(self%handle, "forward", inputs, inputs(:0), inputs(:0), outputs, &
        status, message, halo)
      call report(status, stat, message)
      if (present(errmsg)) call explain(status, errmsg, message)
      return
    end if
    input_count = size(inputs, kind=c_int32_t)
    output_count = size(outputs, kind=c_int32_t)
    arrays => few
    if (input_count + output_count > size(few)) then
      allocate (many(input_count + output_count))
      arrays => many
    end if
    status = status_ok
    call unpack_views(inputs, "input", arrays, status, message)
    call unpack_views(outputs, "output", arrays(input_count + 1:), status, message)
    if (status == status_ok) then
      status = ferrule_model_forward(self%handle, arrays, input_count, arrays(input_count + 1:), &
        output_count)
    end if
    call report(status, stat, message)
    if (present(errmsg)) call explain(status, errmsg, message)
  end subroutine forward_views

  !> The same for another method of the model.
  recursive subroutine call_method(self, method, inputs, outputs, stat, errmsg)
    class(ferrule_model), intent(in) :: self
    character(*), intent(in) :: method
    type(ferrule_view), intent(in), target :: inputs(:), outputs(:)
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    type(c_array) :: c_inputs(size(inputs)), c_outputs(size(outputs))
    integer(status_kind) :: status
    character(:), allocatable :: message

    status = status_ok
    call unpack_views(inputs, "input", c_inputs, status, message)
    call unpack_views(outputs, "output", c_outputs, status, message)
    if (status == status_ok) then
      status = ferrule_model_forward_method(self%handle, c_string(method), c_inputs, &
        size(inputs, kind=c_int32_t), c_outputs, size(outputs, kind=c_int32_t))
    end if
    call report(status, stat, message)
    if (present(errmsg)) call explain(status, errmsg, message)
  end subroutine call_method

#include "../ferrule/model_derivative_views.inc"

  !> The engine that ran last, or that will run first.
  recursive function engine(self) result(text)
    class(ferrule_model), intent(in) :: self
    character(:), allocatable :: text

    call info(self, "engine", text)
  end function engine

  !> Why that is not the native engine; empty if it is.
  recursive function reason(self) result(text)
    class(ferrule_model), intent(in) :: self
    character(:), allocatable :: text

    call info(self, "reason", text)
  end function reason

  !> One line for a run's log: Ferrule's version, the model's hash, the engine and the kernel set.
  recursive function provenance(self) result(text)
    class(ferrule_model), intent(in) :: self
    character(:), allocatable :: text

    call info(self, "provenance", text)
  end function provenance

  !> A fact about the model, by the keys of ferrule_model_info.
  recursive subroutine info(self, key, value, stat, errmsg)
    class(ferrule_model), intent(in) :: self
    character(*), intent(in) :: key
    character(:), allocatable, intent(inout) :: value
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status
    type(c_ptr) :: address
    integer(int64) :: length

    status = ferrule_model_info(self%handle, c_string(key), address, length)
    if (status == status_ok) call copy_text(address, length, value)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine info

  !> The metadata that was saved with the model under `key`.
  recursive subroutine metadata(self, key, value, stat, errmsg)
    class(ferrule_model), intent(in) :: self
    character(*), intent(in) :: key
    character(:), allocatable, intent(inout) :: value
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status
    type(c_ptr) :: address
    integer(int64) :: length

    status = ferrule_model_metadata(self%handle, c_string(key), address, length)
    if (status == status_ok) call copy_text(address, length, value)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine metadata

  !> The same from a file, without loading the model or running any of its code.
  recursive subroutine ferrule_read_metadata(path, key, value, stat, errmsg)
    character(*), intent(in) :: path, key
    character(:), allocatable, intent(inout) :: value
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status
    type(c_ptr) :: address
    integer(int64) :: length

    status = ferrule_file_metadata(c_string(path), c_string(key), address, length)
    if (status == status_ok) call copy_text(address, length, value)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine ferrule_read_metadata

#include "../ferrule/model_attributes.inc"

  !> Copies a tensor attribute into an array of its shape, with axes as in `forward`.
  recursive subroutine attribute_view(self, key, value, stat, errmsg)
    class(ferrule_model), intent(in) :: self
    character(*), intent(in) :: key
    type(ferrule_view), intent(in), target :: value
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    type(ferrule_view), target :: views(1)
    type(c_array) :: arrays(1)
    integer(handle_kind) :: tensor
    integer(status_kind) :: status
    character(:), allocatable :: message

    views(1) = value
    tensor = null_handle
    status = status_ok
    call unpack_views(views, "value", arrays, status, message)
    if (status == status_ok) then
      if (self%reversed) call reverse_axes(arrays(1))
      status = ferrule_model_attribute_tensor(self%handle, c_string(key), tensor)
    end if
    if (status == status_ok) status = ferrule_tensor_read(tensor, arrays(1))
    call discard_tensor(tensor, status, message)
    call report(status, stat, message)
    if (present(errmsg)) call explain(status, errmsg, message)
  end subroutine attribute_view

end module ferrule_models
