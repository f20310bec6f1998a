!> Learns from closure.fpef through the example's solver. Prints the fall of the cost at two rates,
!> each over that rate; then a masked loss before and after a restore; and the trainer's engine.
program through_a_solver
  use, intrinsic :: ieee_arithmetic, only: ieee_quiet_nan, ieee_value
  use, intrinsic :: iso_fortran_env, only: real64
  use dynamics, only: n_slow
  use ferrule, only: ferrule_model, ferrule_trainer
  use solver, only: advance, advance_adjoint
  implicit none (type, external)
  type(ferrule_model) :: closure
  type(ferrule_trainer) :: trainer
  real(real64) :: path(n_slow, 2, 0:3), middles(n_slow, 2, 3), adjoint(n_slow, 2), before, loss
  real(real64) :: features(5, n_slow, 2), truth(1, n_slow, 2), mask(1, n_slow, 2), rate
  integer :: i, step

  path(:, :, 0) = reshape([(5*sin(real(i, real64)), i=1, 2*n_slow)], [n_slow, 2])
  do i = 1, 2
    rate = 1d-4/i
    call closure%load("closure.fpef")
    call trainer%create(closure, optimizer="sgd", learning_rate=rate)
    before = cost()
    adjoint = path(:, :, 3)
    do step = 3, 1, -1
      call advance_adjoint(trainer, path(:, :, step - 1), middles(:, :, step), adjoint)
    end do
    call trainer%update()
    print "(es25.17)", (before - cost())/rate
  end do

  features = 1
  mask = 1
  mask(1, 1, :) = 0
  truth = merge(2d0, ieee_value(rate, ieee_quiet_nan), mask > 0)
  call trainer%create(closure, optimizer="rmsprop", loss="huber", momentum=0.5d0)
  call trainer%step(features, truth, mask=mask)
  call trainer%save("run.ckpt")
  do i = 1, 2
    call trainer%step(features, truth, mask=mask)
    call trainer%step(features, truth, loss, mask=mask)
    print "(es25.17)", loss
    call trainer%restore("run.ckpt")
  end do
  print "(a)", trainer%engine()

contains

  real(real64) function cost()
    integer :: turn

    do turn = 1, 3
      call advance(closure, path(:, :, turn - 1), middles(:, :, turn), path(:, :, turn))
    end do
    cost = sum(path(:, :, 3)**2)/2
  end function cost

end program through_a_solver
