!> FTorch's rules for a call, on the models that its arguments name: see conftest.py.
program rules
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use ferrule, only: ferrule_model, ferrule_view
  ! allow(use-all)
  use ftorch
  implicit none (type, external)
  integer :: mode

  do mode = 1, 2
    call a_model_writes_to_its_input(keeps_graph=mode == 2)
    call results_fill_their_outputs(keeps_graph=mode == 2)
  end do
  call a_graph_passes_through_a_written_input()
  call the_ferrule_module_keeps_its_own_rules()
  call a_result_that_the_program_changes_stays_in_its_graph()
  print "(a)", "done"

contains

  subroutine a_model_writes_to_its_input(keeps_graph)
    logical, intent(in) :: keeps_graph
    real(real32), target :: x(2, 3), h(2, 3), y(2, 3)
    real(real32) :: seen(3)
    type(torch_tensor) :: inputs(2), outputs(1)
    type(torch_model) :: model
    integer :: step

    x = 1
    h = 0
    call torch_model_load(model, argument(1), torch_kCPU)
    call torch_tensor_from_array(inputs(1), x, torch_kCPU)
    call torch_tensor_from_array(inputs(2), h, torch_kCPU)
    call torch_tensor_from_array(outputs(1), y, torch_kCPU)
    do step = 1, 3
      call torch_model_forward(model, inputs, outputs, keeps_graph)
      seen(step) = y(2, 3)
    end do
    call check(all(seen == [2.0, 3.0, 3.5]), "each call sees what the last one wrote")
    call check(all(h == 1.75) .and. all(x == 1), "only the written input changes")
    call torch_tensor_from_array(outputs(1), h, torch_kCPU)
    call torch_model_forward(model, inputs, outputs, keeps_graph)
    call check(all(h == 3.75), "a result wins over a write to the same array")
  end subroutine a_model_writes_to_its_input

  subroutine a_graph_passes_through_a_written_input()
    real(real32), target :: x(2), h(2), y(2), slope(2)
    type(torch_tensor) :: tx, th, ty, gradient
    type(torch_model) :: model

    x = 1
    h = 0
    call torch_model_load(model, argument(1), torch_kCPU)
    call torch_tensor_from_array(tx, x, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(th, h, torch_kCPU)
    call torch_tensor_from_array(ty, y, torch_kCPU)
    call torch_tensor_from_array(gradient, slope, torch_kCPU)
    call torch_model_forward(model, [tx, th], [ty], requires_grad=.true.)
    call torch_model_forward(model, [tx, th], [ty], requires_grad=.true.)
    call torch_tensor_backward(ty)
    call torch_tensor_get_gradient(gradient, tx)
    call check(all(y == 3) .and. all(slope == 3), "the gradient counts both calls")
  end subroutine a_graph_passes_through_a_written_input

  subroutine results_fill_their_outputs(keeps_graph)
    logical, intent(in) :: keeps_graph
    real(real32), target :: x(1, 3), y(1, 2), batch(2, 3), results(2, 2)
    real(real64), target :: total(1, 1)
    type(torch_tensor) :: inputs(1), outputs(2)
    type(torch_model) :: model
    integer :: step

    call torch_model_load(model, argument(2), torch_kCPU)
    do step = 1, 2
      x(1, :) = step*[1, 2, 3]
      call torch_tensor_from_array(inputs(1), x, torch_kCPU)
      call torch_tensor_from_array(outputs(1), y, torch_kCPU)
      call torch_tensor_from_array(outputs(2), total, torch_kCPU)
      call torch_model_forward(model, inputs, outputs, keeps_graph)
      call check(all(y(1, :) == step*[6, 8]) .and. total(1, 1) == step*14, "lost axes of extent 1")

      batch = step
      call torch_tensor_from_array(inputs(1), batch, torch_kCPU)
      call torch_tensor_from_array(outputs(1), results, torch_kCPU)
      call torch_model_forward(model, inputs, outputs(:1), keeps_graph)
      call check(all(results == step*3), "one output takes the first of three results")
    end do
  end subroutine results_fill_their_outputs

  subroutine the_ferrule_module_keeps_its_own_rules()
    real(real32), target :: x(3, 2), h(3, 2), y(3, 2), pair(2, 2)
    type(ferrule_model) :: net
    integer :: stat

    x = 1
    h = 0
    call net%load(argument(1))
    call net%forward([ferrule_view(x), ferrule_view(h)], [ferrule_view(y)])
    call check(all(h == 0) .and. all(y == 2), "the ferrule module changes no input")
    call net%load(argument(2))
    call net%forward(x, pair, stat)
    call check(stat /= 0, "and needs an output for each result")
    call net%release()
  end subroutine the_ferrule_module_keeps_its_own_rules

  subroutine a_result_that_the_program_changes_stays_in_its_graph()
    real(real32), target :: x(2), y(2), z(2), slope(2)
    type(torch_tensor) :: tx, ty, tz, gradient

    x = [1, 2]
    call torch_tensor_from_array(tx, x, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(ty, y, torch_kCPU)
    call torch_tensor_from_array(tz, z, torch_kCPU)
    call torch_tensor_from_array(gradient, slope, torch_kCPU)
    ty = tx + tx
    y = 5
    tz = ty*ty
    y = 7
    call torch_tensor_backward(tz)
    call torch_tensor_get_gradient(gradient, tx)
    call check(all(z == 25) .and. all(slope == 20), "a change before use counts, a later one not")
    tz = -ty
    call check(all(z == -7), "the tensor still follows its array")
  end subroutine a_result_that_the_program_changes_stays_in_its_graph

  include "../fortran/checks.inc"

end program rules
