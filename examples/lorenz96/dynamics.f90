!> The two-scale Lorenz-96 system, and a coarse model of it that has the slow variables alone.
module dynamics
  use, intrinsic :: iso_fortran_env, only: real64
  use ferrule, only: ferrule_model
  implicit none (type, external)
  private
  public :: n_slow, n_all, dt, advance_truth, advance_coarse, coarse_tendency, coupling, spun_up
  public :: resolved, stencils

  integer, parameter :: n_slow = 8, n_fast = 32, n_all = n_slow*(1 + n_fast)
  real(real64), parameter :: forcing = 20, time_ratio = 10, amplitude_ratio = 10
  real(real64), parameter :: dt = 0.01_real64  !! One step of the coarse model.
  integer, parameter :: substeps = 10  !! The fast variables need shorter ones.

contains

  !> One Runge-Kutta step without the fast variables. `closure` stands in for their effect.
  subroutine advance_coarse(x, closure)
    real(real64), intent(inout) :: x(n_slow)
    type(ferrule_model), intent(in), optional :: closure
    real(real64), dimension(n_slow) :: k1, k2, k3, k4

    k1 = coarse_tendency(x, closure)
    k2 = coarse_tendency(x + dt/2*k1, closure)
    k3 = coarse_tendency(x + dt/2*k2, closure)
    k4 = coarse_tendency(x + dt*k3, closure)
    x = x + dt/6*(k1 + 2*k2 + 2*k3 + k4)
  end subroutine advance_coarse

  function coarse_tendency(x, closure) result(tendency)
    real(real64), intent(in) :: x(n_slow)
    type(ferrule_model), intent(in), optional :: closure
    real(real64) :: tendency(n_slow), subgrid(1, n_slow)

    subgrid = 0
    if (present(closure)) call closure%forward(stencils(x), subgrid)
    tendency = resolved(x) - subgrid(1, :)
  end function coarse_tendency

  !> A state on the attractor. The system is chaotic, so each seed gives unrelated weather.
  function spun_up(seed) result(state)
    integer, intent(in) :: seed
    real(real64) :: state(n_all)
    integer :: i

    state = [(sin(real(seed*i*i, real64))/10, i=1, n_all)]
    do i = 1, 500
      call advance_truth(state)
    end do
  end function spun_up

  !> Advances the slow variables, then the fast ones in `state`, by `dt`.
  pure subroutine advance_truth(state)
    real(real64), intent(inout) :: state(n_all)
    real(real64), parameter :: h = dt/substeps
    real(real64), dimension(n_all) :: k1, k2, k3, k4
    integer :: substep

    do substep = 1, substeps
      k1 = full_tendency(state)
      k2 = full_tendency(state + h/2*k1)
      k3 = full_tendency(state + h/2*k2)
      k4 = full_tendency(state + h*k3)
      state = state + h/6*(k1 + 2*k2 + 2*k3 + k4)
    end do
  end subroutine advance_truth

  !> What the closure sees: each slow variable between two neighbours on each side.
  pure function stencils(x)
    real(real64), intent(in) :: x(n_slow)
    real(real64) :: stencils(5, n_slow)
    integer :: offset

    do offset = -2, 2
      stencils(offset + 3, :) = cshift(x, offset)
    end do
  end function stencils

  !> What the closure learns: the drag of the fast variables on each slow one.
  pure function coupling(state)
    real(real64), intent(in) :: state(n_all)
    real(real64) :: coupling(n_slow)

    coupling = time_ratio/amplitude_ratio*sum(reshape(state(n_slow + 1:), [n_fast, n_slow]), 1)
  end function coupling

  pure function resolved(x)
    real(real64), intent(in) :: x(n_slow)
    real(real64) :: resolved(n_slow)

    resolved = cshift(x, -1)*(cshift(x, 1) - cshift(x, -2)) - x + forcing
  end function resolved

  pure function full_tendency(state) result(tendency)
    real(real64), intent(in) :: state(n_all)
    real(real64) :: tendency(n_all)

    associate (x => state(:n_slow), y => state(n_slow + 1:))
      tendency(:n_slow) = resolved(x) - coupling(state)
      tendency(n_slow + 1:) = time_ratio*( &
        amplitude_ratio*cshift(y, 1)*(cshift(y, -1) - cshift(y, 2)) - y &
        + reshape(spread(x, 1, n_fast), shape(y))/amplitude_ratio)
    end associate
  end function full_tendency

end module dynamics
