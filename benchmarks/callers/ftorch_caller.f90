!> Calls through the `ftorch` module, for a model with one input and one output in real32.
module ftorch_contenders
  use ftorch, only: torch_delete, torch_kCPU, torch_model, torch_model_forward, torch_model_load, &
    torch_tensor, torch_tensor_from_array
  use serving, only: contender, model_request
  implicit none (type, external)
  private
  public :: construct

  type, extends(contender) :: ftorch_contender
    type(torch_model) :: model
    type(torch_tensor) :: x(1), y(1)
    logical :: rewraps, has_locals
  contains
    procedure :: bind_arrays, step
  end type ftorch_contender

contains

  !> The styles are "once", "rewrap" and "local": how often the arrays are wrapped, and in what.
  subroutine construct(request, new)
    type(model_request), intent(in) :: request
    class(contender), allocatable, intent(out) :: new
    type(ftorch_contender), allocatable :: it

    allocate (it)
    call torch_model_load(it%model, request%path, torch_kCPU)
    it%rewraps = request%style == "rewrap"
    it%has_locals = request%style == "local"
    call move_alloc(it, new)
  end subroutine construct

  subroutine bind_arrays(self)
    class(ftorch_contender), intent(inout) :: self

    call torch_tensor_from_array(self%x(1), self%inputs(1)%real32_2, torch_kCPU)
    call torch_tensor_from_array(self%y(1), self%outputs(1)%real32_2, torch_kCPU)
  end subroutine bind_arrays

  subroutine step(self)
    class(ftorch_contender), intent(inout) :: self

    if (self%has_locals) then
      call step_with_locals(self)
    else if (self%rewraps) then
      call bind_arrays(self)
      call torch_model_forward(self%model, self%x, self%y)
      call torch_delete(self%x)
      call torch_delete(self%y)
    else
      call torch_model_forward(self%model, self%x, self%y)
    end if
  end subroutine step

  subroutine step_with_locals(self)
    class(ftorch_contender), intent(in) :: self
    type(torch_tensor) :: x(1), y(1)

    call torch_tensor_from_array(x(1), self%inputs(1)%real32_2, torch_kCPU)
    call torch_tensor_from_array(y(1), self%outputs(1)%real32_2, torch_kCPU)
    call torch_model_forward(self%model, x, y)
  end subroutine step_with_locals

end module ftorch_contenders

program ftorch_caller
  use ftorch_contenders, only: construct
  use serving, only: serve
  implicit none (type, external)

  call serve(construct)
end program ftorch_caller
