!> lorenz96 sample STEPS      writes training data to samples.txt
!> lorenz96 forecast COUNT    forecasts with and without closure.pt2, and writes forecasts.txt
program lorenz96
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use dynamics, only: advance_coarse, advance_truth, coupling, dt, n_all, n_slow, spun_up, stencils
  use ferrule, only: ferrule_model
  implicit none (type, external)
  character(16) :: task, argument
  integer :: count

  call get_command_argument(1, task)
  call get_command_argument(2, argument)
  select case (task)
  case ("sample")
    read (argument, *) count
    call sample(count)
  case ("forecast")
    read (argument, *) count
    call forecast(count)
  case default
    error stop "usage: lorenz96 sample STEPS | lorenz96 forecast COUNT"
  end select

contains

  subroutine sample(steps)
    integer, intent(in) :: steps
    real(real64) :: truth(n_all), rows(6, n_slow)
    integer :: step, unit

    truth = spun_up(seed=1)
    open (newunit=unit, file="samples.txt", action="write")
    do step = 1, steps
      call advance_truth(truth)
      rows(:5, :) = stencils(truth(:n_slow))
      rows(6, :) = coupling(truth)
      write (unit, "(6f11.5)") rows
    end do
    close (unit)
  end subroutine sample

  subroutine forecast(forecasts)
    integer, intent(in) :: forecasts
    integer, parameter :: steps = 200, scored_step = 50
    type(ferrule_model) :: closure
    real(real64) :: truth(n_all), plain(n_slow), closed(n_slow)
    real(real64) :: errors(2, steps), example(3, steps)
    integer :: member, step, unit

    call closure%load("closure.pt2")
    truth = spun_up(seed=2)
    errors = 0
    do member = 1, forecasts
      plain = truth(:n_slow)
      closed = truth(:n_slow)
      do step = 1, steps
        call advance_truth(truth)
        call advance_coarse(plain)
        call advance_coarse(closed, closure)
        errors(:, step) = errors(:, step) &
          + [sum((plain - truth(:n_slow))**2), sum((closed - truth(:n_slow))**2)]
        if (member == 1) example(:, step) = [truth(1), plain(1), closed(1)]
      end do
    end do
    errors = sqrt(errors/(forecasts*n_slow))

    print "(a, f4.2, a, i0, a)", "Root mean square error at lead time ", scored_step*dt, &
      ", over ", forecasts, " forecasts"
    print "(a, f6.2)", "  without the network:", errors(1, scored_step)
    print "(a, f6.2)", "  with the network:   ", errors(2, scored_step)
    print "(2a)", "Engine: ", closure%engine()
    print "(a, f7.2, a, i0, a)", "Time per call:", microseconds_per_call(closure, closed), &
      " microseconds for ", n_slow, " columns"
    call closure%release()

    open (newunit=unit, file="forecasts.txt", action="write")
    write (unit, "(6f11.5)") (step*dt, errors(:, step), example(:, step), step=1, steps)
    close (unit)
  end subroutine forecast

  real(real64) function microseconds_per_call(closure, x)
    type(ferrule_model), intent(in) :: closure
    real(real64), intent(in) :: x(n_slow)
    integer, parameter :: calls = 10000
    real(real64) :: features(5, n_slow), subgrid(1, n_slow)
    integer(int64) :: start, finish, rate
    integer :: i

    features = stencils(x)
    call system_clock(start, rate)
    do i = 1, calls
      call closure%forward(features, subgrid)
    end do
    call system_clock(finish)
    microseconds_per_call = 1e6_real64*(finish - start)/rate/calls
  end function microseconds_per_call

end program lorenz96
