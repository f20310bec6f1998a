!> Which tensors require gradients after each way of giving them values.
program tracking
  use, intrinsic :: iso_fortran_env, only: int32, int64
  ! allow(use-all)
  use ftorch
  implicit none (type, external)
  integer :: way

  do way = 1, 7
    call assignment_follows_its_source(way, .false.)
    call assignment_follows_its_source(way, .true.)
  end do
  call a_tensor_that_became_plain()
  call other_writes_keep_a_leaf()
  call a_copy_can_be_differentiated_twice()
  call check(live_handles() == 0, "nothing is left")
  print "(a)", "done"

contains

  include "../fortran/checks.inc"

  subroutine assignment_follows_its_source(way, is_tracked)
    integer, intent(in) :: way
    logical, intent(in) :: is_tracked
    real, parameter :: expected(7) = [4, 8, 0, 16, 1, -4, 2]
    real, target :: x(1), y(1)
    type(torch_tensor) :: a, b, reader

    x = 4
    call torch_tensor_from_array(a, x, torch_kCPU, requires_grad=is_tracked)
    call torch_tensor_from_array(reader, y, torch_kCPU)
    call torch_tensor_empty(b, 1_int32, [1_int64], torch_kFloat32, torch_kCPU, &
      requires_grad=.not. is_tracked)
    select case (way)
    case (1)
      b = a
    case (2)
      b = a + a
    case (3)
      b = a - a
    case (4)
      b = a*a
    case (5)
      b = a/a
    case (6)
      b = -a
    case default
      b = a**0.5
    end select
    reader = b
    call check(b%requires_grad() .eqv. is_tracked, "assignment hands on requires_grad")
    call check(reader%requires_grad() .eqv. is_tracked, "and so does the next")
    call check(y(1) == expected(way), "with the values")
  end subroutine assignment_follows_its_source

  subroutine a_tensor_that_became_plain()
    real, target :: x(2), y(2), z(2), slope(2)
    type(torch_tensor) :: a, b, plain, g

    x = [2, 3]
    y = 0
    z = 5
    call torch_tensor_from_array(a, x, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(b, y, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(plain, z, torch_kCPU)
    call torch_tensor_from_array(g, slope, torch_kCPU)
    call torch_tensor_backward(b*b)
    b = plain
    call check(all(y == 5) .and. .not. b%requires_grad(), "a wrapped array becomes plain")
    b = b*a
    call torch_tensor_backward(b)
    call torch_tensor_get_gradient(g, a)
    call check(all(y == [10, 15]) .and. all(slope == 5), "and can take a graph")
  end subroutine a_tensor_that_became_plain

  subroutine other_writes_keep_a_leaf()
    real, target :: x(2), z(2)
    type(torch_tensor) :: a, plain, weights(1), zeros
    type(torch_model) :: model

    z = 5
    call torch_tensor_from_array(a, x, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(plain, z, torch_kCPU)
    call a%zero()
    call torch_tensor_to(plain, a)
    call check(all(x == 5) .and. a%requires_grad(), "zero and torch_tensor_to keep a leaf")
    call torch_model_load(model, "doubles.pt", torch_kCPU)
    call torch_model_parameters(model, weights)
    call torch_tensor_zeros(zeros, 2_int32, weights(1)%get_shape(), torch_kFloat32, torch_kCPU)
    weights(1) = zeros
    call check(weights(1)%requires_grad(), "a model's parameter is still trained")
  end subroutine other_writes_keep_a_leaf

  subroutine a_copy_can_be_differentiated_twice()
    real, target :: x(2), slope(2)
    type(torch_tensor) :: a, b, g

    x = 1
    call torch_tensor_from_array(a, x, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(g, slope, torch_kCPU)
    call torch_tensor_empty(b, 1_int32, [2_int64], torch_kFloat32, torch_kCPU)
    b = a
    call torch_tensor_backward(b)
    call torch_tensor_backward(b)
    call torch_tensor_get_gradient(g, a)
    call check(all(slope == 2), "a copy has no graph to retain")
  end subroutine a_copy_can_be_differentiated_twice

end program tracking
