!> The part of the C interface that only `ftorch` uses. ferrule.h documents it.
module ferrule_autograd_c
  use, intrinsic :: iso_c_binding, only: c_char, c_int32_t, c_int64_t, c_ptr
  use ferrule_training_c, only: c_setting
  implicit none (type, external)
  public
  private :: c_char, c_int32_t, c_int64_t, c_ptr, c_setting

  interface
    integer(c_int32_t) function ferrule_tensor_requires_grad(tensor, flag) bind(c)
      import
      integer(c_int64_t), value :: tensor
      integer(c_int32_t), intent(out) :: flag
    end function ferrule_tensor_requires_grad

    integer(c_int32_t) function ferrule_tensor_format(tensor, text, size) bind(c)
      import
      integer(c_int64_t), value :: tensor
      type(c_ptr), intent(out) :: text
      integer(c_int64_t), intent(out) :: size
    end function ferrule_tensor_format

    integer(c_int32_t) function ferrule_tensor_clone(tensor, device, result) bind(c)
      import
      integer(c_int64_t), value :: tensor
      character(kind=c_char), intent(in) :: device(*)
      integer(c_int64_t), intent(inout) :: result
    end function ferrule_tensor_clone

    integer(c_int32_t) function ferrule_tensor_apply(operation, first, second, result) bind(c)
      import
      character(kind=c_char), intent(in) :: operation(*)
      integer(c_int64_t), value :: first, second
      integer(c_int64_t), intent(inout) :: result
    end function ferrule_tensor_apply

    integer(c_int32_t) function ferrule_tensor_loss(loss, input, target, reduction, result) bind(c)
      import
      character(kind=c_char), intent(in) :: loss(*), reduction(*)
      integer(c_int64_t), value :: input, target
      integer(c_int64_t), intent(inout) :: result
    end function ferrule_tensor_loss

    integer(c_int32_t) function ferrule_tensor_assign(target, source) bind(c)
      import
      integer(c_int64_t), value :: target, source
    end function ferrule_tensor_assign

    integer(c_int32_t) function ferrule_tensor_untrack(tensor) bind(c)
      import
      integer(c_int64_t), value :: tensor
    end function ferrule_tensor_untrack

    integer(c_int32_t) function ferrule_tensor_mark_written(tensor) bind(c)
      import
      integer(c_int64_t), value :: tensor
    end function ferrule_tensor_mark_written

    integer(c_int32_t) function ferrule_tensor_zero_gradient(tensor) bind(c)
      import
      integer(c_int64_t), value :: tensor
    end function ferrule_tensor_zero_gradient

    integer(c_int32_t) function ferrule_dict_size(dict, size) bind(c)
      import
      integer(c_int64_t), value :: dict
      integer(c_int64_t), intent(out) :: size
    end function ferrule_dict_size

    integer(c_int32_t) function ferrule_dict_key(dict, index, key, size) bind(c)
      import
      integer(c_int64_t), value :: dict, index
      type(c_ptr), intent(out) :: key
      integer(c_int64_t), intent(out) :: size
    end function ferrule_dict_key

    integer(c_int32_t) function ferrule_model_forward_tensors(model, inputs, input_count, outputs, &
        output_count, keep_graph, training) bind(c)
      import
      integer(c_int64_t), value :: model
      integer(c_int64_t), intent(in) :: inputs(*), outputs(*)
      integer(c_int32_t), value :: input_count, output_count, keep_graph, training
    end function ferrule_model_forward_tensors

    integer(c_int32_t) function ferrule_model_follow_ftorch(model, writes_inputs) bind(c)
      import
      integer(c_int64_t), value :: model
      integer(c_int32_t), intent(out) :: writes_inputs
    end function ferrule_model_follow_ftorch

    integer(c_int32_t) function ferrule_model_parameters(model, parameters) bind(c)
      import
      integer(c_int64_t), value :: model
      integer(c_int64_t), intent(inout) :: parameters
    end function ferrule_model_parameters

    integer(c_int32_t) function ferrule_model_save(model, path) bind(c)
      import
      integer(c_int64_t), value :: model
      character(kind=c_char), intent(in) :: path(*)
    end function ferrule_model_save

    integer(c_int32_t) function ferrule_optimizer_create(parameters, parameter_count, settings, &
        setting_count, optimizer) bind(c)
      import
      integer(c_int64_t), intent(in) :: parameters(*)
      type(c_setting), intent(in), target :: settings(*)
      integer(c_int32_t), value :: parameter_count, setting_count
      integer(c_int64_t), intent(inout) :: optimizer
    end function ferrule_optimizer_create

    integer(c_int32_t) function ferrule_optimizer_step(optimizer) bind(c)
      import
      integer(c_int64_t), value :: optimizer
    end function ferrule_optimizer_step

    integer(c_int32_t) function ferrule_optimizer_zero_gradients(optimizer) bind(c)
      import
      integer(c_int64_t), value :: optimizer
    end function ferrule_optimizer_zero_gradients

    integer(c_int32_t) function ferrule_optimizer_release(optimizer) bind(c)
      import
      integer(c_int64_t), intent(inout) :: optimizer
    end function ferrule_optimizer_release
  end interface

end module ferrule_autograd_c
