!> Calls both engines, on the models of support/models.py.
program engines
  use, intrinsic :: iso_fortran_env, only: real32
  use ferrule, only: ferrule_model
  implicit none (type, external)
  real(real32), parameter :: x(3, 2) = reshape([1, 2, 3, 5, 1, 0], [3, 2])

  call show("dense.pt", "auto", 2)
  call show("dense.pt", "torch", 2)
  call show("flip.pt", "auto", 3)

contains

  subroutine show(path, engine, features)
    character(*), intent(in) :: path, engine
    integer, intent(in) :: features
    type(ferrule_model) :: net
    real(real32) :: y(features, 2)

    call net%load(path, engine=engine)
    call net%forward(x, y)
    print "(a, *(1x, i0))", net%engine(), nint(y)
    call net%release()
  end subroutine show

end program engines
