!> Calls through `torch_api` as CP2K does: new tensors and dicts each step, and results copied out.
module torch_api_contenders
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use serving, only: array, contender, model_request
  use torch_api, only: torch_dict_create, torch_dict_get, torch_dict_insert, torch_dict_release, &
    torch_dict_type, torch_model_forward, torch_model_freeze, torch_model_load, torch_model_type, &
    torch_tensor_data_ptr, torch_tensor_from_array, torch_tensor_release, torch_tensor_type
  implicit none (type, external)
  private
  public :: construct

  type, extends(contender) :: torch_api_contender
    type(torch_model_type) :: model
  contains
    procedure :: bind_arrays, step
  end type torch_api_contender

contains

  !> The engine and the thread count come from the environment.
  subroutine construct(request, new)
    type(model_request), intent(in) :: request
    class(contender), allocatable, intent(out) :: new
    type(torch_api_contender) :: it

    call torch_model_load(it%model, request%path)
    if (request%is_potential) call torch_model_freeze(it%model)
    allocate (new, source=it)
  end subroutine construct

  subroutine bind_arrays(self)
    class(torch_api_contender), intent(inout) :: self

    if (size(self%outputs) == 0) error stop "torch_api needs an output to read"
  end subroutine bind_arrays

  subroutine step(self)
    class(torch_api_contender), intent(inout) :: self
    type(torch_dict_type) :: inputs, outputs
    integer :: i

    call torch_dict_create(inputs)
    call torch_dict_create(outputs)
    do i = 1, size(self%inputs)
      call insert(inputs, self%inputs(i))
    end do
    call torch_model_forward(self%model, inputs, outputs)
    do i = 1, size(self%outputs)
      call extract(outputs, self%outputs(i))
    end do
    call torch_dict_release(inputs)
    call torch_dict_release(outputs)
  end subroutine step

  subroutine insert(dict, a)
    type(torch_dict_type), intent(inout) :: dict
    type(array), intent(in), target :: a
    type(torch_tensor_type) :: tensor

    if (allocated(a%real32_2)) call torch_tensor_from_array(tensor, a%real32_2)
    if (allocated(a%real64_2)) call torch_tensor_from_array(tensor, a%real64_2)
    if (allocated(a%int64_1)) call torch_tensor_from_array(tensor, a%int64_1)
    if (allocated(a%int64_2)) call torch_tensor_from_array(tensor, a%int64_2)
    call torch_dict_insert(dict, a%key, tensor)
    call torch_tensor_release(tensor)
  end subroutine insert

  subroutine extract(dict, a)
    type(torch_dict_type), intent(in) :: dict
    type(array), intent(inout) :: a
    type(torch_tensor_type) :: tensor
    real(real32), pointer :: real32_2(:, :)
    real(real64), pointer :: real64_2(:, :), real64_3(:, :, :)

    nullify (real32_2, real64_2, real64_3)
    call torch_dict_get(dict, a%key, tensor)
    if (allocated(a%real32_2)) then
      call torch_tensor_data_ptr(tensor, real32_2)
      a%real32_2(:, :) = real32_2
    else if (allocated(a%real64_2)) then
      call torch_tensor_data_ptr(tensor, real64_2)
      a%real64_2(:, :) = real64_2
    else
      call torch_tensor_data_ptr(tensor, real64_3)
      a%real64_3(:, :, :) = real64_3
    end if
    call torch_tensor_release(tensor)
  end subroutine extract

end module torch_api_contenders

program torch_api_caller
  use serving, only: serve
  use torch_api_contenders, only: construct
  implicit none (type, external)

  call serve(construct)
end program torch_api_caller
