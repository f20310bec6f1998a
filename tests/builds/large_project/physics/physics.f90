!> Fortran 2008, in which the default kinds have 8 bytes.
module physics
  use ferrule, only: ferrule_model
  ! allow(implicit-external-procedures)
  implicit none
  private
  public :: closure

contains

  subroutine closure(x, y)
    real, intent(in) :: x(:, :)
    real, intent(out) :: y(:, :)
    type(ferrule_model) :: net
    integer :: stat

    call net%load("net.pt2", threads=1)
    call net%forward(x, y, stat)
    if (stat /= 0) error stop "the call failed"
    call net%release()
  end subroutine closure

end module physics
