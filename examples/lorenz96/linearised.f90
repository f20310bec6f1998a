!> The tangent-linear and the adjoint of one step of the coarse model. Those of the resolved
!> dynamics are written by hand, and those of the network come from Ferrule.
module linearised
  use, intrinsic :: iso_fortran_env, only: real64
  use dynamics, only: coarse_tendency, dt, n_slow, stencils
  use ferrule, only: ferrule_model
  implicit none (type, external)
  private
  public :: advance_tangent, advance_adjoint

  !> How far each stage of Runge-Kutta reaches, and its share of the step.
  real(real64), parameter :: reach(4) = dt*[0, 1, 1, 2]/2, share(4) = dt*[1, 2, 2, 1]/6

contains

  !> Takes a small change `dx` of the state `x` one step on.
  subroutine advance_tangent(x, dx, closure)
    real(real64), intent(in) :: x(n_slow)
    real(real64), intent(inout) :: dx(n_slow)
    type(ferrule_model), intent(in) :: closure
    real(real64) :: at(n_slow, 4), dk(n_slow, 0:4)
    integer :: stage

    at = stages(x, closure)
    dk(:, 0) = 0
    do stage = 1, 4
      dk(:, stage) = tangent_tendency(at(:, stage), dx + reach(stage)*dk(:, stage - 1), closure)
    end do
    dx = dx + matmul(dk(:, 1:), share)
  end subroutine advance_tangent

  !> Takes a gradient by the state after the step from `x` back to one by `x`.
  subroutine advance_adjoint(x, gradient, closure)
    real(real64), intent(in) :: x(n_slow)
    real(real64), intent(inout) :: gradient(n_slow)
    type(ferrule_model), intent(in) :: closure
    real(real64) :: at(n_slow, 4), by_stage(n_slow, 4), from_next(n_slow)
    integer :: stage

    at = stages(x, closure)
    from_next = 0
    do stage = 4, 1, -1
      by_stage(:, stage) = adjoint_tendency(at(:, stage), share(stage)*gradient + from_next, &
        closure)
      from_next = reach(stage)*by_stage(:, stage)
    end do
    gradient = gradient + sum(by_stage, 2)
  end subroutine advance_adjoint

  !> The states at which a step from `x` takes its four tendencies.
  function stages(x, closure) result(at)
    real(real64), intent(in) :: x(n_slow)
    type(ferrule_model), intent(in) :: closure
    real(real64) :: at(n_slow, 4)
    integer :: stage

    at(:, 1) = x
    do stage = 2, 4
      at(:, stage) = x + reach(stage)*coarse_tendency(at(:, stage - 1), closure)
    end do
  end function stages

  function tangent_tendency(x, dx, closure) result(change)
    real(real64), intent(in) :: x(n_slow), dx(n_slow)
    type(ferrule_model), intent(in) :: closure
    real(real64) :: change(n_slow), subgrid(1, n_slow)

    call closure%tangent(stencils(x), stencils(dx), subgrid)
    change = cshift(dx, -1)*(cshift(x, 1) - cshift(x, -2)) &
      + cshift(x, -1)*(cshift(dx, 1) - cshift(dx, -2)) - dx - subgrid(1, :)
  end function tangent_tendency

  function adjoint_tendency(x, weights, closure) result(gradient)
    real(real64), intent(in) :: x(n_slow), weights(n_slow)
    type(ferrule_model), intent(in) :: closure
    real(real64) :: gradient(n_slow), by_stencil(5, n_slow)
    integer :: offset

    call closure%gradient(stencils(x), reshape(weights, [1, n_slow]), by_stencil)
    gradient = cshift(weights*(cshift(x, 1) - cshift(x, -2)), 1) &
      + cshift(weights*cshift(x, -1), -1) - cshift(weights*cshift(x, -1), 2) - weights
    do offset = -2, 2
      gradient = gradient - cshift(by_stencil(offset + 3, :), -offset)
    end do
  end function adjoint_tendency

end module linearised
