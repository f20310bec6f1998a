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
    character(32) :: style
    logical :: has_stepped = .false.
  contains
    procedure :: bind_arrays, step
  end type trainer_contender

contains

  !> The styles are "step", "forward", "create", and "turns", which alternates the first two.
  subroutine construct(request, new)
    type(model_request), intent(in) :: request
    class(contender), allocatable, intent(out) :: new
    type(trainer_contender) :: it

    call it%net%load(request%path, engine=request%engine, threads=request%threads)
    it%style = request%style
    allocate (new, source=it)
  end subroutine construct

  subroutine bind_arrays(self)
    class(trainer_contender), intent(inout) :: self

    if (self%style /= "create") call self%trainer%create(self%net, optimizer="adam", loss="mse")
  end subroutine bind_arrays

  subroutine step(self)
    class(trainer_contender), intent(inout) :: self

    self%has_stepped = self%style == "turns" .and. .not. self%has_stepped
    if (self%style == "step") self%has_stepped = .true.
    associate (x => self%inputs(1), truth => self%outputs(1), y => self%outputs(2), &
      loss => self%outputs(3)%real64_2(1, 1))
      if (self%style == "create") then
        call self%trainer%create(self%net, optimizer="adam", loss="mse")
      else if (allocated(x%real32_2)) then
        if (self%has_stepped) call self%trainer%step(x%real32_2, truth%real32_2, loss)
        if (.not. self%has_stepped) call self%net%forward(x%real32_2, y%real32_2)
      else if (allocated(x%real32_3)) then
        if (self%has_stepped) call self%trainer%step(x%real32_3, truth%real32_3, loss)
        if (.not. self%has_stepped) call self%net%forward(x%real32_3, y%real32_3)
      else
        if (self%has_stepped) call self%trainer%step(x%real32_4, truth%real32_4, loss)
        if (.not. self%has_stepped) call self%net%forward(x%real32_4, y%real32_4)
      end if
    end associate
  end subroutine step

end module trainer_contenders

program trainer_caller
  use serving, only: serve
  use trainer_contenders, only: construct
  implicit none (type, external)

  call serve(construct)
end program trainer_caller
