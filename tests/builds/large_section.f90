!> Passes strided sections of 100 MB, far more than the stack holds, in and out of both engines.
program large_section
  use, intrinsic :: iso_fortran_env, only: real32
  use ferrule, only: ferrule_model, ferrule_view
  implicit none (type, external)
  character(*), parameter :: engines(2) = ["native", "torch "]
  integer, parameter :: columns = 8400000
  type(ferrule_model) :: net
  real(real32), allocatable, target :: x(:, :), y(:, :)
  integer :: engine, column

  allocate (x(5, columns), y(3, columns), source=-1.0_real32)
  do column = 1, columns
    x(1, column) = real(column, real32)
    x(3, column) = 1
    x(5, column) = 2
  end do

  do engine = 1, size(engines)
    call net%load("dense.pt", engine=engines(engine), threads=1)
    call net%forward(x(::2, :), y(::2, :))
    call check_and_clear()
    call net%forward([ferrule_view(x(::2, :))], [ferrule_view(y(::2, :))])
    call check_and_clear()
    print "(a)", net%engine()
  end do

contains

  subroutine check_and_clear()
    do column = 1, columns
      if (y(1, column) /= column + 9 .or. y(3, column) /= column - 1) error stop "a wrong result"
      if (y(2, column) /= -1) error stop "an element outside the section changed"
      y(:, column) = -1
    end do
  end subroutine check_and_clear

end program large_section
