!> Calls whichever implementation of baseline.h it is linked with.
module baseline_contenders
  use, intrinsic :: iso_c_binding, only: c_char, c_int32_t, c_int64_t, c_null_char, c_ptr
  use serving, only: array, contender, model_request
  implicit none (type, external)
  private
  public :: construct

  type, extends(contender) :: baseline_contender
    type(c_ptr) :: baseline
  contains
    procedure :: bind_arrays, step
  end type baseline_contender

  interface
    type(c_ptr) function baseline_open(path, threads, is_potential) bind(c)
      import :: c_char, c_int32_t, c_ptr
      implicit none (type, external)
      ! allow(assumed-size)
      character(kind=c_char), intent(in) :: path(*)
      integer(c_int32_t), value :: threads, is_potential
    end function baseline_open

    subroutine baseline_bind(baseline, is_output, index, key, data, dtype, rank, extents) bind(c)
      import :: c_char, c_int32_t, c_int64_t, c_ptr
      implicit none (type, external)
      type(c_ptr), value :: baseline, data
      integer(c_int32_t), value :: is_output, index, rank
      ! allow(assumed-size)
      character(kind=c_char), intent(in) :: key(*), dtype(*)
      integer(c_int64_t), intent(in) :: extents(rank)
    end subroutine baseline_bind

    subroutine baseline_call(baseline) bind(c)
      import :: c_ptr
      implicit none (type, external)
      type(c_ptr), value :: baseline
    end subroutine baseline_call
  end interface

contains

  subroutine construct(request, new)
    type(model_request), intent(in) :: request
    class(contender), allocatable, intent(out) :: new
    type(baseline_contender) :: it

    it%baseline = baseline_open(trim(request%path)//c_null_char, request%threads, &
      merge(1, 0, request%is_potential))
    allocate (new, source=it)
  end subroutine construct

  subroutine bind_arrays(self)
    class(baseline_contender), intent(inout) :: self

    call bind_each(self%baseline, 0, self%inputs)
    call bind_each(self%baseline, 1, self%outputs)
  end subroutine bind_arrays

  subroutine bind_each(baseline, is_output, arrays)
    type(c_ptr), intent(in) :: baseline
    integer, intent(in) :: is_output
    type(array), intent(in) :: arrays(:)
    integer :: i

    do i = 1, size(arrays)
      associate (a => arrays(i), rank => size(arrays(i)%extents))
        call baseline_bind(baseline, is_output, i - 1, a%key//c_null_char, a%address, &
          a%dtype//c_null_char, rank, a%extents(rank:1:-1))
      end associate
    end do
  end subroutine bind_each

  subroutine step(self)
    class(baseline_contender), intent(inout) :: self

    call baseline_call(self%baseline)
  end subroutine step

end module baseline_contenders

program baseline_caller
  use baseline_contenders, only: construct
  use serving, only: serve
  implicit none (type, external)

  call serve(construct)
end program baseline_caller
