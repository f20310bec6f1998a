!> Incremental 4D-Var: finds the initial state from which the coarse model, with closure.pt2, best
!> fits noisy observations of every other slow variable. It writes its findings to text files.
program assimilate
  use, intrinsic :: iso_fortran_env, only: real64
  use dynamics, only: advance_coarse, advance_truth, dt, n_all, n_slow, spun_up
  use ferrule, only: ferrule_model
  use linearised, only: advance_adjoint, advance_tangent
  implicit none (type, external)
  integer, parameter :: window = 40, steps_shown = 120, outer_loops = 5, inner_loops = 8
  real(real64), parameter :: background_error = 2, observation_error = 0.5_real64
  type(ferrule_model) :: closure
  real(real64) :: truth(n_slow, 0:steps_shown), background(n_slow), analysis(n_slow)
  !> The weight of an observation is its inverse variance, or zero where there is none.
  real(real64) :: observed(n_slow, 0:window), weight(n_slow, 0:window)

  call closure%load("closure.pt2")
  call observe()
  call test_derivatives(background)
  analysis = minimum_from(background)
  call report()
  call closure%release()

contains

  subroutine observe()
    real(real64) :: state(n_all)
    integer :: step

    state = spun_up(seed=2)
    do step = 0, steps_shown
      truth(:, step) = state(:n_slow)
      call advance_truth(state)
    end do
    background = truth(:, 0) + background_error*noise(0)
    weight = 0
    weight(::2, 5::5) = 1/observation_error**2
    do step = 0, window
      observed(:, step) = truth(:, step) + observation_error*noise(step + 1)
    end do
  end subroutine observe

  !> Scattered numbers of variance 1, the same with every compiler.
  pure function noise(draw)
    integer, intent(in) :: draw
    real(real64) :: noise(n_slow)
    integer :: i

    noise = [(sqrt(2.0_real64)*sin(real((n_slow*draw + i)**2, real64)), i=1, n_slow)]
  end function noise

  function forecast(start, steps) result(path)
    real(real64), intent(in) :: start(n_slow)
    integer, intent(in) :: steps
    real(real64) :: path(n_slow, 0:steps)
    integer :: step

    path(:, 0) = start
    do step = 1, steps
      path(:, step) = path(:, step - 1)
      call advance_coarse(path(:, step), closure)
    end do
  end function forecast

  !> How the path changes with a small change of its start.
  function tangent(path, change) result(changes)
    real(real64), intent(in) :: path(n_slow, 0:window), change(n_slow)
    real(real64) :: changes(n_slow, 0:window)
    integer :: step

    changes(:, 0) = change
    do step = 1, window
      changes(:, step) = changes(:, step - 1)
      call advance_tangent(path(:, step - 1), changes(:, step), closure)
    end do
  end function tangent

  !> The gradient of sum(forcing * path) by the path's start.
  function adjoint(path, forcing) result(gradient)
    real(real64), intent(in) :: path(n_slow, 0:window), forcing(n_slow, 0:window)
    real(real64) :: gradient(n_slow)
    integer :: step

    gradient = forcing(:, window)
    do step = window - 1, 0, -1
      call advance_adjoint(path(:, step), gradient, closure)
      gradient = gradient + forcing(:, step)
    end do
  end function adjoint

  real(real64) function cost(start)
    real(real64), intent(in) :: start(n_slow)

    cost = sum((start - background)**2)/background_error**2/2 &
      + sum(weight*(forecast(start, window) - observed)**2)/2
  end function cost

  function cost_gradient(path) result(gradient)
    real(real64), intent(in) :: path(n_slow, 0:window)
    real(real64) :: gradient(n_slow)

    gradient = (path(:, 0) - background)/background_error**2 &
      + adjoint(path, weight*(path - observed))
  end function cost_gradient

  !> The Taylor test: with the right gradient, what it leaves of a change of the cost falls as the
  !> square of the step. The dot-product test: the adjoint is the tangent's transpose.
  subroutine test_derivatives(start)
    real(real64), intent(in) :: start(n_slow)
    real(real64) :: path(n_slow, 0:window), direction(n_slow), slope, steps(6), left(6), mismatch
    integer :: i, unit

    path = forecast(start, window)
    direction = noise(-5)
    slope = dot_product(cost_gradient(path), direction)
    steps = [(0.1_real64**i, i=1, size(steps))]
    do i = 1, size(steps)
      left(i) = abs(cost(start + steps(i)*direction) - cost(start) - steps(i)*slope)
    end do
    mismatch = sum(observed*tangent(path, direction))/sum(adjoint(path, observed)*direction) - 1
    print "(a, f6.3)", "Taylor test, order of the remainder (2 is right):", log10(left(4)/left(5))
    print "(a, es9.1)", "Dot-product test, relative mismatch:", abs(mismatch)
    if (abs(log10(left(4)/left(5)) - 2) > 0.05) error stop "The gradient fails the Taylor test."
    open (newunit=unit, file="taylor.txt", action="write")
    write (unit, "(2es14.5)") (steps(i), left(i), i=1, size(steps))
    close (unit)
  end subroutine test_derivatives

  !> Each outer loop linearises the model anew, and conjugate gradients minimise that cost.
  function minimum_from(first) result(start)
    real(real64), intent(in) :: first(n_slow)
    real(real64), dimension(n_slow) :: start, residual, direction, curved
    real(real64) :: path(n_slow, 0:window), length, before
    integer :: outer, inner, unit

    start = first
    open (newunit=unit, file="costs.txt", action="write")
    write (unit, "(es14.5)") cost(start)
    do outer = 1, outer_loops
      path = forecast(start, window)
      residual = -cost_gradient(path)
      direction = residual
      do inner = 1, inner_loops
        curved = direction/background_error**2 + adjoint(path, weight*tangent(path, direction))
        before = sum(residual**2)
        length = before/dot_product(direction, curved)
        ! Where the linearised cost has lost touch with the true one, linearise again.
        if (inner > 1 .and. cost(start + length*direction) > cost(start)) exit
        start = start + length*direction
        residual = residual - length*curved
        direction = residual + sum(residual**2)/before*direction
        write (unit, "(es14.5)") cost(start)
      end do
    end do
    close (unit)
  end function minimum_from

  subroutine report()
    real(real64), dimension(n_slow, 0:steps_shown) :: before, after
    integer :: step, unit

    print "(2a)", "Engine: ", closure%engine()
    before = forecast(background, steps_shown)
    after = forecast(analysis, steps_shown)
    print "(a, f9.1, a, f6.1)", "Cost:", cost(background), " to", cost(analysis)
    print "(a, f6.2, a, f6.2)", "Root mean square error at the end of the window:", &
      norm2(before(:, window) - truth(:, window))/sqrt(real(n_slow, real64)), " to", &
      norm2(after(:, window) - truth(:, window))/sqrt(real(n_slow, real64))
    open (newunit=unit, file="states.txt", action="write")
    write (unit, "(6f11.5)") (step*dt, truth(1, step), before(1, step), after(1, step), &
      observed(1, min(step, window)), merge(weight(1, min(step, window)), 0.0_real64, &
      step <= window), step=0, steps_shown)
    close (unit)
  end subroutine report

end program assimilate
