!> Calls through the `ferrule` module.
module ferrule_contenders
  use, intrinsic :: iso_fortran_env, only: int64
  use ferrule, only: ferrule_model, ferrule_view
  use serving, only: array, contender, model_request
  implicit none (type, external)
  private
  public :: construct

  type, extends(contender) :: ferrule_contender
    type(ferrule_model) :: net
    logical :: keyed = .false., one_array = .false.
    integer :: host_threads = 1
  contains
    procedure :: bind_arrays, step
  end type ferrule_contender

contains

  !> The styles are "reversed" and "same", for the axes, and "host", where OpenMP splits the batch.
  subroutine construct(request, new)
    type(model_request), intent(in) :: request
    class(contender), allocatable, intent(out) :: new
    type(ferrule_contender) :: it

    if (request%style == "host") then
      call it%net%load(request%path, engine=request%engine, threads=1)
      it%host_threads = request%threads
    else
      call it%net%load(request%path, engine=request%engine, axes=request%style, &
        threads=request%threads)
    end if
    if (request%is_potential) call it%net%freeze()
    it%keyed = request%is_potential
    allocate (new, source=it)
  end subroutine construct

  subroutine bind_arrays(self)
    class(ferrule_contender), intent(inout) :: self

    self%one_array = size(self%inputs) == 1 .and. allocated(self%inputs(1)%real32_2)
  end subroutine bind_arrays

  subroutine step(self)
    class(ferrule_contender), intent(inout) :: self
    integer :: part

    if (self%host_threads > 1) then
      !$omp parallel do num_threads(self%host_threads)
      do part = 1, self%host_threads
        call forward_views(self, part)
      end do
    else if (self%one_array) then
      call self%net%forward(self%inputs(1)%real32_2, self%outputs(1)%real32_2)
    else
      call forward_views(self, 1)
    end if
  end subroutine step

  subroutine forward_views(self, part)
    class(ferrule_contender), intent(in) :: self
    integer, intent(in) :: part
    type(ferrule_view) :: inputs(size(self%inputs)), outputs(size(self%outputs))
    integer :: i

    do i = 1, size(inputs)
      inputs(i) = view_of(self, self%inputs(i), part)
    end do
    do i = 1, size(outputs)
      outputs(i) = view_of(self, self%outputs(i), part)
    end do
    call self%net%forward(inputs, outputs)
  end subroutine forward_views

  !> One host thread's share of the last axis.
  type(ferrule_view) function view_of(self, a, part) result(view)
    class(ferrule_contender), intent(in) :: self
    type(array), intent(in), target :: a
    integer, intent(in) :: part
    integer(int64) :: first, last

    first = a%extents(size(a%extents))*(part - 1)/self%host_threads + 1
    last = a%extents(size(a%extents))*part/self%host_threads
    associate (key => a%key(:merge(len(a%key), 0, self%keyed)))
      if (allocated(a%real32_2)) view = ferrule_view(a%real32_2(:, first:last), key)
      if (allocated(a%real32_3)) view = ferrule_view(a%real32_3(:, :, first:last), key)
      if (allocated(a%real32_4)) view = ferrule_view(a%real32_4(:, :, :, first:last), key)
      if (allocated(a%real32_5)) view = ferrule_view(a%real32_5(:, :, :, :, first:last), key)
      if (allocated(a%real64_2)) view = ferrule_view(a%real64_2(:, first:last), key)
      if (allocated(a%real64_3)) view = ferrule_view(a%real64_3(:, :, first:last), key)
      if (allocated(a%int64_1)) view = ferrule_view(a%int64_1(first:last), key)
      if (allocated(a%int64_2)) view = ferrule_view(a%int64_2(:, first:last), key)
    end associate
  end function view_of

end module ferrule_contenders

program ferrule_caller
  use ferrule_contenders, only: construct
  use serving, only: serve
  implicit none (type, external)

  call serve(construct)
end program ferrule_caller
