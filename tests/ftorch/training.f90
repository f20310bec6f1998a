!> Trains a model in each of several ways and saves it, for test_ftorch.py to compare with torch.
program training
  use, intrinsic :: iso_fortran_env, only: real64
  ! allow(use-all)
  use ftorch
  implicit none (type, external)
  real(real64), target :: x(4, 3), y(4, 2), truth(4, 2), error(1)
  type(torch_tensor) :: inputs(1), outputs(1), wanted, loss
  integer :: i

  x = reshape([(sin(real(i, real64)), i=1, 12)], shape(x))
  truth = reshape([(cos(real(i, real64)), i=1, 8)], shape(truth))
  call torch_tensor_from_array(inputs(1), x, torch_kCPU)
  call torch_tensor_from_array(outputs(1), y, torch_kCPU)
  call torch_tensor_from_array(wanted, truth, torch_kCPU)
  call torch_tensor_from_array(loss, error, torch_kCPU)
  call train("sgd", "net.pt", 4)
  call train("nesterov", "net.pt", 4)
  call train("adam", "net.pt", 4)
  call train("amsgrad", "net.pt", 4)
  call train("adamw", "net.pt", 4)
  call train("normed", "normed.pt", 4)
  call change_weights("linear.pt")
  call change_weights("linear.fpef")
  call fit_an_array()
  call drop_out()
  call torch_delete(outputs)
  call torch_delete(loss)
  call check(live_handles() == 0, "nothing is left")
  print "(a)", "done"

contains

  include "../fortran/checks.inc"

  subroutine train(name, path, count)
    character(*), intent(in) :: name, path
    integer, intent(in) :: count
    type(torch_model) :: model
    type(torch_tensor) :: weights(count)
    type(torch_optim) :: optim
    integer :: step, handles

    call torch_model_load(model, path, torch_kCPU, is_training=.true.)
    call check(model%is_training() .and. torch_model_is_training(model), "training mode")
    call torch_model_parameters(model, weights)
    select case (name)
    case ("nesterov")
      call torch_optim_SGD(optim, weights, 0.1_real64, momentum=0.9_real64, &
        weight_decay=0.01_real64, dampening=0.0_real64, nesterov=.true.)
    case ("adam")
      call torch_optim_Adam(optim, weights)
    case ("amsgrad")
      call torch_optim_Adam(optim=optim, parameters=weights, learning_rate=0.1_real64, &
        beta_1=0.8_real64, beta_2=0.5_real64, eps=0.001_real64, weight_decay=0.1_real64, &
        amsgrad=.true.)
    case ("adamw")
      call torch_optim_AdamW(optim, weights)
    case default
      call torch_optim_SGD(optim, weights)
    end select
    do step = 1, 5
      if (step == 2) handles = live_handles()
      call optim%zero_grad()
      call torch_model_forward(model, inputs, outputs, requires_grad=.true.)
      call torch_loss_mse(loss, outputs(1), wanted)
      call torch_tensor_backward(loss)
      call optim%step()
    end do
    call check(live_handles() == handles, "steps do not leak")
    call torch_model_save(model, name//"-trained.pt")
  end subroutine train

  !> The model has one matrix of weights.
  subroutine change_weights(path)
    character(*), intent(in) :: path
    real(real64), target :: w(2, 3), expected(2, 3)
    type(torch_model) :: model
    type(torch_tensor) :: weights(1), values
    type(torch_optim) :: optim

    call torch_model_load(model, path, torch_kCPU)
    call torch_tensor_from_array(values, w, torch_kCPU)
    call torch_model_forward(model, inputs, outputs, requires_grad=.true.)
    call torch_tensor_sum(loss, outputs(1))
    call torch_tensor_backward(loss)
    call torch_model_parameters(model, weights)
    values = weights(1)
    expected = w - spread(sum(x, 1), 1, 2)
    call torch_optim_SGD(optim, [weights(1)], learning_rate=1.0_real64)
    call torch_optim_step(optim)
    call check_forward(model, expected, "a step")
    call torch_optim_zero_grad(optim)
    call torch_tensor_get_gradient(values, weights(1))
    call check(all(w == 0), "gradients are zeroed")
    w = 3
    weights(1) = values
    call check_forward(model, w, "an assignment")
    call weights(1)%zero()
    call check_forward(model, 0*w, "zero")
    call model%print_parameters()
    call torch_delete(model)
    weights(1) = values
    call torch_delete(weights)
    call optim%step()
    call torch_delete(optim)
  end subroutine change_weights

  subroutine check_forward(model, w, change)
    type(torch_model), intent(in) :: model
    real(real64), intent(in) :: w(:, :)
    character(*), intent(in) :: change

    call torch_model_forward(model, inputs, outputs)
    call check(all(abs(y - matmul(x, transpose(w))) < 1e-12_real64), "forward sees "//change)
  end subroutine check_forward

  subroutine fit_an_array()
    real(real64), target :: used(1), idle(1)
    type(torch_tensor) :: a, b
    type(torch_optim) :: optim

    used = 1
    idle = 1
    call torch_tensor_from_array(a, used, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(b, idle, torch_kCPU, requires_grad=.true.)
    call torch_optim_SGD(optim, [a, b], learning_rate=0.25_real64, momentum=0.5_real64)
    call torch_tensor_backward(a + b)
    call optim%step()
    call optim%zero_grad()
    call torch_tensor_backward(a**1)
    call optim%step()
    call check(used(1) == 0.375, "an optimiser changes a wrapped array")
    call check(idle(1) == 0.75, "and skips a parameter that had no part in the loss")
  end subroutine fit_an_array

  subroutine drop_out()
    real(real64), target :: ones(200), kept(200)
    type(torch_model) :: model
    type(torch_tensor) :: a, b

    ones = 1
    call torch_tensor_from_array(a, ones, torch_kCPU)
    call torch_tensor_from_array(b, kept, torch_kCPU)
    call torch_model_load(model, "dropout.pt", torch_kCPU, is_training=.true.)
    call torch_model_forward(model, [a], [b])
    call check(any(kept == 0) .and. any(kept == 2), "dropout drops in training mode")
    call torch_model_load(model, "dropout.pt", torch_kCPU)
    call torch_model_forward(model, [a], [b])
    call check(all(kept == 1), "and not by default")
  end subroutine drop_out

end program training
