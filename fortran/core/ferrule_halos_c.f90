!> The interfaces of the C functions for split calls.
module ferrule_halos_c
  use, intrinsic :: iso_c_binding, only: c_funptr, c_int32_t, c_int64_t, c_ptr
  use ferrule_c, only: c_array
  implicit none (type, external)
  private
  public :: c_halo, ferrule_model_forward_split, ferrule_model_gradient_split, &
    ferrule_model_tangent_split

  type, bind(c) :: c_halo
    type(c_ptr) :: index
    integer(c_int64_t) :: own_count, halo_count
    type(c_funptr) :: exchange
    type(c_ptr) :: context
  end type c_halo

  interface
    integer(c_int32_t) function ferrule_model_forward_split(model, halo, inputs, input_count, &
        outputs, output_count) bind(c)
      import
      integer(c_int64_t), value :: model
      type(c_halo), intent(in) :: halo
      type(c_array), intent(in), target :: inputs(*), outputs(*)
      integer(c_int32_t), value :: input_count, output_count
    end function ferrule_model_forward_split

    integer(c_int32_t) function ferrule_model_gradient_split(model, halo, inputs, input_count, &
        weights, weight_count, gradients, gradient_count, outputs, output_count) bind(c)
      import
      integer(c_int64_t), value :: model
      type(c_halo), intent(in) :: halo
      type(c_array), intent(in), target :: inputs(*), weights(*), gradients(*), outputs(*)
      integer(c_int32_t), value :: input_count, weight_count, gradient_count, output_count
    end function ferrule_model_gradient_split

    integer(c_int32_t) function ferrule_model_tangent_split(model, halo, inputs, input_count, &
        directions, direction_count, tangents, tangent_count, outputs, output_count) bind(c)
      import
      integer(c_int64_t), value :: model
      type(c_halo), intent(in) :: halo
      type(c_array), intent(in), target :: inputs(*), directions(*), tangents(*), outputs(*)
      integer(c_int32_t), value :: input_count, direction_count, tangent_count, output_count
    end function ferrule_model_tangent_split
  end interface
end module ferrule_halos_c
