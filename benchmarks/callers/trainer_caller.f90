!> Takes training steps. Its outputs are the target, room for a forward, and the loss.
module trainer_contenders
  use ferrule, only: ferrule_model, ferrule_trainer
  use serving, only: contender, model_request
  implicit none (type, external)
  private
  public :: construct

  type, extends(contender) :: trainer_contender
    type(ferrule_model) :: net
    type(ferrule_trainer) :: trainer
    logical :: steps, forwards
  contains
    procedure :: bind_arrays, step
  end type trainer_contender

contains

  !> The styles are "step", "forward" and "both".
  subroutine construct(request, new)
    type(model_request), intent(in) :: request
    class(contender), allocatable, intent(out) :: new
    type(trainer_contender) :: it

    call it%net%load(request%path, engine=request%engine, threads=request%threads)
    it%steps = request%style /= "forward"
    it%forwards = request%style /= "step"
    allocate (new, source=it)
  end subroutine construct

  subroutine bind_arrays(self)
    class(trainer_contender), intent(inout) :: self

    call self%trainer%create(self%net, optimizer="adam", loss="mse")
  end subroutine bind_arrays

  subroutine step(self)
    class(trainer_contender), intent(inout) :: self

    associate (x => self%inputs(1)%real32_2, out => self%outputs)
      if (self%steps) call self%trainer%step(x, out(1)%real32_2, out(3)%real64_2(1, 1))
      if (self%forwards) call self%net%forward(x, out(2)%real32_2)
    end associate
  end subroutine step

end module trainer_contenders

program trainer_caller
  use serving, only: serve
  use trainer_contenders, only: construct
  implicit none (type, external)

  call serve(construct)
end program trainer_caller
