!> A coarse Lorenz-96 solver with a learned closure, and its adjoint. A column is one system.
module solver
  use, intrinsic :: iso_fortran_env, only: real64
  use dynamics, only: dt, n_slow, resolved, stencils
  use ferrule, only: ferrule_model, ferrule_trainer
  implicit none (type, external)
  private
  public :: advance, advance_adjoint

contains

  !> One step by the midpoint rule. The adjoint needs `middle`.
  subroutine advance(closure, x, middle, next)
    type(ferrule_model), intent(in) :: closure
    real(real64), intent(in) :: x(:, :)
    real(real64), intent(out) :: middle(:, :), next(:, :)

    middle = x + dt/2*tendency(closure, x)
    next = x + dt*tendency(closure, middle)
  end subroutine advance

  !> Takes the cost's derivative from the end of that step to its start. On the way, the trainer
  !> adds up the derivative by the closure's parameters.
  subroutine advance_adjoint(trainer, x, middle, adjoint)
    type(ferrule_trainer), intent(in) :: trainer
    real(real64), intent(in) :: x(:, :), middle(:, :)
    real(real64), intent(inout) :: adjoint(:, :)
    real(real64) :: by_middle(n_slow, size(x, 2))

    by_middle = tendency_adjoint(trainer, middle, dt*adjoint)
    adjoint = adjoint + by_middle + tendency_adjoint(trainer, x, dt/2*by_middle)
  end subroutine advance_adjoint

  function tendency(closure, x)
    type(ferrule_model), intent(in) :: closure
    real(real64), intent(in) :: x(:, :)
    real(real64) :: tendency(n_slow, size(x, 2)), drag(1, n_slow, size(x, 2))
    integer :: member

    call closure%forward(features(x), drag)
    do member = 1, size(x, 2)
      tendency(:, member) = resolved(x(:, member)) - drag(1, :, member)
    end do
  end function tendency

  !> The derivative of sum(weights * tendency) by x.
  function tendency_adjoint(trainer, x, weights) result(by_x)
    type(ferrule_trainer), intent(in) :: trainer
    real(real64), intent(in) :: x(:, :), weights(:, :)
    real(real64) :: by_x(n_slow, size(x, 2)), by_features(5, n_slow, size(x, 2))
    integer :: offset

    by_x = cshift(x, -2)*cshift(weights, -1) + (cshift(x, 2) - cshift(x, -1))*cshift(weights, 1) &
      - cshift(x, 1)*cshift(weights, 2) - weights
    call trainer%backward(features(x), -reshape(weights, [1, n_slow, size(x, 2)]), by_features)
    do offset = -2, 2
      by_x = by_x + cshift(by_features(offset + 3, :, :), -offset)
    end do
  end function tendency_adjoint

  pure function features(x)
    real(real64), intent(in) :: x(:, :)
    real(real64) :: features(5, n_slow, size(x, 2))
    integer :: member

    do member = 1, size(x, 2)
      features(:, :, member) = stencils(x(:, member))
    end do
  end function features

end module solver
