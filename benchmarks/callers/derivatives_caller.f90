!> Calls for derivatives through the `ferrule` module. The style is the name of the call.
module derivative_contenders
  use ferrule, only: ferrule_model
  use serving, only: contender, model_request
  implicit none (type, external)
  private
  public :: construct

  type, extends(contender) :: derivative_contender
    type(ferrule_model) :: net
    character :: verb  !! The first letter of the style.
  contains
    procedure :: bind_arrays, step
  end type derivative_contender

contains

  subroutine construct(request, new)
    type(model_request), intent(in) :: request
    class(contender), allocatable, intent(out) :: new
    type(derivative_contender) :: it

    call it%net%load(request%path, engine=request%engine, threads=request%threads)
    it%verb = request%style(1:1)
    allocate (new, source=it)
  end subroutine construct

  subroutine bind_arrays(self)
    class(derivative_contender), intent(inout) :: self

    call self%step()  ! The first call makes the plan.
  end subroutine bind_arrays

  subroutine step(self)
    class(derivative_contender), intent(inout) :: self

    associate (net => self%net, x => self%inputs(1), seed => self%inputs(size(self%inputs)), &
        found => self%outputs(1))
      select case (self%verb)
      case ("f")
        if (allocated(x%real64_2)) call net%forward(x%real64_2, found%real64_2)
        if (allocated(x%real32_2)) call net%forward(x%real32_2, found%real32_2)
        if (allocated(x%real32_3)) call net%forward(x%real32_3, found%real32_3)
        if (allocated(x%real32_4)) call net%forward(x%real32_4, found%real32_4)
      case ("g")
        if (allocated(x%real64_2)) call net%gradient(x%real64_2, seed%real64_2, found%real64_2)
        if (allocated(x%real32_2)) call net%gradient(x%real32_2, seed%real32_2, found%real32_2)
        if (allocated(x%real32_3)) call net%gradient(x%real32_3, seed%real32_3, found%real32_3)
        if (allocated(x%real32_4)) call net%gradient(x%real32_4, seed%real32_4, found%real32_4)
      case ("t")
        if (allocated(x%real64_2)) call net%tangent(x%real64_2, seed%real64_2, found%real64_2)
        if (allocated(x%real32_2)) call net%tangent(x%real32_2, seed%real32_2, found%real32_2)
        if (allocated(x%real32_3)) call net%tangent(x%real32_3, seed%real32_3, found%real32_3)
        if (allocated(x%real32_4)) call net%tangent(x%real32_4, seed%real32_4, found%real32_4)
      case ("j")
        call net%jacobian(x%real64_2, found%real64_3)
      case default
        error stop "unknown style"
      end select
    end associate
  end subroutine step

end module derivative_contenders

program derivatives_caller
  use derivative_contenders, only: construct
  use serving, only: serve
  implicit none (type, external)

  call serve(construct)
end program derivatives_caller
