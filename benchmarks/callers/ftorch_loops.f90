!> Small training loops, as FTorch's users write them. libtorch_loops.cpp has the same ones.
!>
!> Usage: ftorch_loops LOOP MODEL ROUNDS. Prints the loss after the tenth round of ten steps, and
!> the seconds of a step in the best round.
program ftorch_loops
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64
  ! allow(use-all)
  use ftorch
  implicit none (type, external)
  integer, parameter :: steps = 10, batch = 16, features = 8
  real(real32), target :: x(batch, features), y(batch, features), truth(batch, features)
  real(real32), target :: factors(batch, features), loss_value(1)
  type(torch_tensor) :: inputs(1), outputs(1), wanted, loss, scale(1), weights(6)
  type(torch_model) :: model
  type(torch_optim) :: optimizer
  character(1024) :: loop, path, word
  integer(int64) :: start, finish, rate
  real(real64) :: best
  integer :: i, round, rounds

  call get_command_argument(1, loop)
  call get_command_argument(2, path)
  call get_command_argument(3, word)
  read (word, *) rounds
  x = reshape([(sin(real(i, real32)), i=1, size(x))], shape(x))
  truth = reshape([(cos(real(i, real32)), i=1, size(x))], shape(x))
  call torch_tensor_from_array(inputs(1), x, torch_kCPU)
  call torch_tensor_from_array(wanted, truth, torch_kCPU)
  if (loop == "tensors") then
    factors = 1
    call torch_tensor_from_array(scale(1), factors, torch_kCPU, requires_grad=.true.)
    call torch_optim_SGD(optimizer, scale, learning_rate=0.1_real64)
  else
    call torch_model_load(model, path, torch_kCPU, requires_grad=.true., is_training=.true.)
    call torch_model_parameters(model, weights)
    if (loop == "sgd") call torch_optim_SGD(optimizer, weights, learning_rate=0.1_real64)
    if (loop == "adam") call torch_optim_Adam(optimizer, weights)
  end if

  best = huge(best)
  do round = 1, rounds
    call system_clock(start, rate)
    do i = 1, steps
      call step()
    end do
    call system_clock(finish)
    best = min(best, real(finish - start, real64)/rate/steps)
    if (round == 10) print *, loss_value
  end do
  print *, best

contains

  subroutine step()
    call optimizer%zero_grad()
    ! FTorch needs these made anew for each graph.
    call torch_tensor_from_array(outputs(1), y, torch_kCPU)
    call torch_tensor_from_array(loss, loss_value, torch_kCPU)
    if (loop(1:1) == "t") then
      outputs(1) = inputs(1)*scale(1)
      call torch_tensor_mean(loss, (outputs(1) - wanted)**2)
    else
      call torch_model_forward(model, inputs, outputs, requires_grad=.true.)
      call torch_loss_mse(loss, outputs(1), wanted)
    end if
    call torch_tensor_backward(loss)
    call optimizer%step()
    call torch_delete(outputs)
    call torch_delete(loss)
  end subroutine step

end program ftorch_loops
