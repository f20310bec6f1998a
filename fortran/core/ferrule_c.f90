!> What the modules use of the C interface, which ferrule.h documents. A handle is its 64-bit id.
module ferrule_c
  use, intrinsic :: iso_c_binding, only: c_char, c_double, c_int32_t, c_int64_t, c_null_ptr, c_ptr
  implicit none (type, external)
  public
  private :: c_char, c_double, c_int32_t, c_int64_t, c_null_ptr, c_ptr

  integer, parameter :: status_kind = c_int32_t, handle_kind = c_int64_t
  integer(handle_kind), parameter :: null_handle = 0

  integer(status_kind), parameter :: status_ok = 0, error_argument = 1, error_shape = 3, &
    error_dtype = 4, error_key = 5

  integer(c_int32_t), parameter :: dtype_real32 = 1, dtype_real64 = 2, dtype_int8 = 3, &
    dtype_int16 = 4, dtype_int32 = 5, dtype_int64 = 6, dtype_uint8 = 7, dtype_bool = 8, &
    dtype_real16 = 9, dtype_complex64 = 10, dtype_complex128 = 11
  integer(c_int64_t), parameter :: element_bytes(dtype_complex128) = &
    [4, 8, 1, 2, 4, 8, 1, 1, 2, 8, 16]

  integer(c_int32_t), parameter :: threads_as_cp2k = 2147483632
  integer(c_int32_t), parameter :: device_cpu = 0, device_cuda = 1
  integer, parameter :: max_rank = 15

  !> No default values: the time loop sets only the entries that C reads.
  type, bind(c) :: c_array
    type(c_ptr) :: data, key
    integer(c_int32_t) :: dtype, rank, device_type, device_index
    integer(c_int64_t) :: shape(max_rank), strides(max_rank)
  end type c_array

  type, bind(c) :: c_load_options
    type(c_ptr) :: device = c_null_ptr, engine = c_null_ptr, axes = c_null_ptr
    type(c_ptr) :: preload = c_null_ptr, name = c_null_ptr, comm = c_null_ptr
    integer(c_int32_t) :: threads = 0, allow_pickle = 0
    type(c_ptr) :: seed = c_null_ptr, precision = c_null_ptr
    integer(c_int64_t) :: reserved(6) = 0
  end type c_load_options

  interface
    type(c_ptr) function ferrule_error_message() bind(c)
      import
    end function ferrule_error_message

    integer(c_int32_t) function ferrule_array_init(array, data, dtype, rank, shape) bind(c)
      import
      type(c_array), intent(out) :: array
      type(c_ptr), value :: data
      integer(c_int32_t), value :: dtype, rank
      integer(c_int64_t), intent(in) :: shape(*)
    end function ferrule_array_init

    integer(c_int32_t) function ferrule_tensor_borrow(array, requires_grad, tensor) bind(c)
      import
      type(c_array), intent(in), target :: array
      integer(c_int32_t), value :: requires_grad
      integer(c_int64_t), intent(inout) :: tensor
    end function ferrule_tensor_borrow

    integer(c_int32_t) function ferrule_tensor_copy(array, requires_grad, tensor) bind(c)
      import
      type(c_array), intent(in), target :: array
      integer(c_int32_t), value :: requires_grad
      integer(c_int64_t), intent(inout) :: tensor
    end function ferrule_tensor_copy

    integer(c_int32_t) function ferrule_tensor_describe(tensor, array) bind(c)
      import
      integer(c_int64_t), value :: tensor
      type(c_array), intent(out) :: array
    end function ferrule_tensor_describe

    integer(c_int32_t) function ferrule_tensor_read(tensor, array) bind(c)
      import
      integer(c_int64_t), value :: tensor
      type(c_array), intent(in), target :: array
    end function ferrule_tensor_read

    integer(c_int32_t) function ferrule_tensor_item(tensor, value) bind(c)
      import
      integer(c_int64_t), value :: tensor
      real(c_double), intent(out) :: value
    end function ferrule_tensor_item

    integer(c_int32_t) function ferrule_tensor_to_host(tensor, result) bind(c)
      import
      integer(c_int64_t), value :: tensor
      integer(c_int64_t), intent(inout) :: result
    end function ferrule_tensor_to_host

    integer(c_int32_t) function ferrule_tensor_detach(tensor, device, requires_grad, &
        result) bind(c)
      import
      integer(c_int64_t), value :: tensor
      character(kind=c_char), intent(in) :: device(*)
      integer(c_int32_t), value :: requires_grad
      integer(c_int64_t), intent(inout) :: result
    end function ferrule_tensor_detach

    integer(c_int32_t) function ferrule_tensor_narrow(tensor, axis, start, length, result) bind(c)
      import
      integer(c_int64_t), value :: tensor, axis, start, length
      integer(c_int64_t), intent(inout) :: result
    end function ferrule_tensor_narrow

    integer(c_int32_t) function ferrule_tensor_expand(tensor, axis, extent, result) bind(c)
      import
      integer(c_int64_t), value :: tensor, axis, extent
      integer(c_int64_t), intent(inout) :: result
    end function ferrule_tensor_expand

    integer(c_int32_t) function ferrule_tensor_weighted_sum(values, weights, result) bind(c)
      import
      integer(c_int64_t), value :: values, weights
      integer(c_int64_t), intent(inout) :: result
    end function ferrule_tensor_weighted_sum

    integer(c_int32_t) function ferrule_tensor_backward(tensor, outer_gradient, &
        retain_graph) bind(c)
      import
      integer(c_int64_t), value :: tensor, outer_gradient
      integer(c_int32_t), value :: retain_graph
    end function ferrule_tensor_backward

    integer(c_int32_t) function ferrule_tensor_gradient(tensor, gradient) bind(c)
      import
      integer(c_int64_t), value :: tensor
      integer(c_int64_t), intent(inout) :: gradient
    end function ferrule_tensor_gradient

    integer(c_int32_t) function ferrule_tensor_release(tensor) bind(c)
      import
      integer(c_int64_t), intent(inout) :: tensor
    end function ferrule_tensor_release

    integer(c_int32_t) function ferrule_dict_create(dict) bind(c)
      import
      integer(c_int64_t), intent(inout) :: dict
    end function ferrule_dict_create

    integer(c_int32_t) function ferrule_dict_clone(source, result) bind(c)
      import
      integer(c_int64_t), value :: source
      integer(c_int64_t), intent(inout) :: result
    end function ferrule_dict_clone

    integer(c_int32_t) function ferrule_dict_insert(dict, key, tensor, replace) bind(c)
      import
      integer(c_int64_t), value :: dict, tensor
      character(kind=c_char), intent(in) :: key(*)
      integer(c_int32_t), value :: replace
    end function ferrule_dict_insert

    integer(c_int32_t) function ferrule_dict_get(dict, key, tensor) bind(c)
      import
      integer(c_int64_t), value :: dict
      character(kind=c_char), intent(in) :: key(*)
      integer(c_int64_t), intent(inout) :: tensor
    end function ferrule_dict_get

    integer(c_int32_t) function ferrule_dict_release(dict) bind(c)
      import
      integer(c_int64_t), intent(inout) :: dict
    end function ferrule_dict_release

    integer(c_int32_t) function ferrule_model_load(path, options, model) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*)
      type(c_load_options), intent(in), target :: options
      integer(c_int64_t), intent(inout) :: model
    end function ferrule_model_load

    integer(c_int32_t) function ferrule_model_forward(model, inputs, input_count, outputs, &
        output_count) bind(c)
      import
      integer(c_int64_t), value :: model
      type(c_array), intent(in), target :: inputs(*), outputs(*)
      integer(c_int32_t), value :: input_count, output_count
    end function ferrule_model_forward

    integer(c_int32_t) function ferrule_model_evaluate(model, inputs, input_count, outputs, &
        output_count) bind(c)
      import
      integer(c_int64_t), value :: model
      type(c_array), intent(in), target :: inputs(*), outputs(*)
      integer(c_int32_t), value :: input_count, output_count
    end function ferrule_model_evaluate

    integer(c_int32_t) function ferrule_model_forward_method(model, method, inputs, input_count, &
        outputs, output_count) bind(c)
      import
      integer(c_int64_t), value :: model
      character(kind=c_char), intent(in) :: method(*)
      type(c_array), intent(in), target :: inputs(*), outputs(*)
      integer(c_int32_t), value :: input_count, output_count
    end function ferrule_model_forward_method

    integer(c_int32_t) function ferrule_model_call(model, method, positional, positional_count, &
        named, results) bind(c)
      import
      integer(c_int64_t), value :: model, named, results
      character(kind=c_char), intent(in) :: method(*)
      integer(c_int64_t), intent(in) :: positional(*)
      integer(c_int32_t), value :: positional_count
    end function ferrule_model_call

    integer(c_int32_t) function ferrule_model_freeze(model, method) bind(c)
      import
      integer(c_int64_t), value :: model
      character(kind=c_char), intent(in), optional :: method(*)
    end function ferrule_model_freeze

    integer(c_int32_t) function ferrule_model_disable_parameter_gradients(model) bind(c)
      import
      integer(c_int64_t), value :: model
    end function ferrule_model_disable_parameter_gradients

    integer(c_int32_t) function ferrule_model_save_state(model, path) bind(c)
      import
      integer(c_int64_t), value :: model
      character(kind=c_char), intent(in) :: path(*)
    end function ferrule_model_save_state

    integer(c_int32_t) function ferrule_model_restore_state(model, path) bind(c)
      import
      integer(c_int64_t), value :: model
      character(kind=c_char), intent(in) :: path(*)
    end function ferrule_model_restore_state

    integer(c_int32_t) function ferrule_model_reset_state(model) bind(c)
      import
      integer(c_int64_t), value :: model
    end function ferrule_model_reset_state

    integer(c_int32_t) function ferrule_model_remap_devices(model) bind(c)
      import
      integer(c_int64_t), value :: model
    end function ferrule_model_remap_devices

    integer(c_int32_t) function ferrule_model_info(model, key, text, size) bind(c)
      import
      integer(c_int64_t), value :: model
      character(kind=c_char), intent(in) :: key(*)
      type(c_ptr), intent(out) :: text
      integer(c_int64_t), intent(out) :: size
    end function ferrule_model_info

    integer(c_int32_t) function ferrule_model_metadata(model, key, text, size) bind(c)
      import
      integer(c_int64_t), value :: model
      character(kind=c_char), intent(in) :: key(*)
      type(c_ptr), intent(out) :: text
      integer(c_int64_t), intent(out) :: size
    end function ferrule_model_metadata

    integer(c_int32_t) function ferrule_file_metadata(path, key, text, size) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*), key(*)
      type(c_ptr), intent(out) :: text
      integer(c_int64_t), intent(out) :: size
    end function ferrule_file_metadata

    integer(c_int32_t) function ferrule_model_attribute_int(model, key, value) bind(c)
      import
      integer(c_int64_t), value :: model
      character(kind=c_char), intent(in) :: key(*)
      integer(c_int64_t), intent(out) :: value
    end function ferrule_model_attribute_int

    integer(c_int32_t) function ferrule_model_attribute_real(model, key, value) bind(c)
      import
      integer(c_int64_t), value :: model
      character(kind=c_char), intent(in) :: key(*)
      real(c_double), intent(out) :: value
    end function ferrule_model_attribute_real

    integer(c_int32_t) function ferrule_model_attribute_text(model, key, index, text, size) bind(c)
      import
      integer(c_int64_t), value :: model, index
      character(kind=c_char), intent(in) :: key(*)
      type(c_ptr), intent(out) :: text
      integer(c_int64_t), intent(out) :: size
    end function ferrule_model_attribute_text

    integer(c_int32_t) function ferrule_model_attribute_length(model, key, length) bind(c)
      import
      integer(c_int64_t), value :: model
      character(kind=c_char), intent(in) :: key(*)
      integer(c_int64_t), intent(out) :: length
    end function ferrule_model_attribute_length

    integer(c_int32_t) function ferrule_model_attribute_tensor(model, key, tensor) bind(c)
      import
      integer(c_int64_t), value :: model
      character(kind=c_char), intent(in) :: key(*)
      integer(c_int64_t), intent(inout) :: tensor
    end function ferrule_model_attribute_tensor

    integer(c_int32_t) function ferrule_model_release(model) bind(c)
      import
      integer(c_int64_t), intent(inout) :: model
    end function ferrule_model_release

    integer(c_int32_t) function c_ipu_count(count) bind(c, name="ferrule_ipu_count")
      import
      integer(c_int32_t), intent(out) :: count
    end function c_ipu_count

    integer(c_int32_t) function ferrule_cuda_count(count) bind(c)
      import
      integer(c_int32_t), intent(out) :: count
    end function ferrule_cuda_count

    integer(c_int32_t) function c_cuda_set_stream(device_index, stream) &
        bind(c, name="ferrule_cuda_set_stream")
      import
      integer(c_int32_t), value :: device_index
      type(c_ptr), value :: stream
    end function c_cuda_set_stream

    integer(c_int32_t) function ferrule_cuda_allow_tf32(allow) bind(c)
      import
      integer(c_int32_t), value :: allow
    end function ferrule_cuda_allow_tf32
  end interface

contains

  !> A flag as C takes it; false if absent.
  recursive pure integer(c_int32_t) function c_flag(flag)
    logical, intent(in), optional :: flag

    c_flag = 0
    if (.not. present(flag)) return
    if (flag) c_flag = 1
  end function c_flag

end module ferrule_c
