!> The interfaces of the C functions for derivatives.
module ferrule_derivatives_c
  use, intrinsic :: iso_c_binding, only: c_int32_t, c_int64_t
  use ferrule_c, only: c_array
  implicit none (type, external)
  private
  public :: ferrule_model_gradient_with_outputs, ferrule_model_tangent_with_outputs, &
    ferrule_model_jacobian_with_outputs

  interface
    integer(c_int32_t) function ferrule_model_gradient_with_outputs(model, inputs, input_count, &
        weights, weight_count, gradients, gradient_count, outputs, output_count) bind(c)
      import
      integer(c_int64_t), value :: model
      type(c_array), intent(in), target :: inputs(*), weights(*), gradients(*), outputs(*)
      integer(c_int32_t), value :: input_count, weight_count, gradient_count, output_count
    end function ferrule_model_gradient_with_outputs

    integer(c_int32_t) function ferrule_model_tangent_with_outputs(model, inputs, input_count, &
        directions, direction_count, tangents, tangent_count, outputs, output_count) bind(c)
      import
      integer(c_int64_t), value :: model
      type(c_array), intent(in), target :: inputs(*), directions(*), tangents(*), outputs(*)
      integer(c_int32_t), value :: input_count, direction_count, tangent_count, output_count
    end function ferrule_model_tangent_with_outputs

    integer(c_int32_t) function ferrule_model_jacobian_with_outputs(model, inputs, input_count, &
        jacobians, jacobian_count, outputs, output_count) bind(c)
      import
      integer(c_int64_t), value :: model
      type(c_array), intent(in), target :: inputs(*), jacobians(*), outputs(*)
      integer(c_int32_t), value :: input_count, jacobian_count, output_count
    end function ferrule_model_jacobian_with_outputs
  end interface
end module ferrule_derivatives_c
