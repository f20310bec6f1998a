!> Arithmetic, gradients and losses, against closed forms.
program autograd
  use, intrinsic :: iso_fortran_env, only: int8, int32, int64, real32, real64
  ! allow(use-all)
  use ftorch
  use ftorch_types, only: torch_kNone, torch_kSum
  implicit none (type, external)

  call arithmetic()
  call conversions()
  call gradients()
  call overwritten_operands()
  call losses()
  call through_a_model()
  call check(live_handles() == 0, "nothing is left")
  print "(a)", "done"

contains

  include "../fortran/checks.inc"

  logical function near(found, expected)
    real(real64), intent(in) :: found(:), expected(:)

    near = all(abs(found - expected) <= 1e-12_real64*(1 + abs(expected)))
  end function near

  type(torch_tensor) function square(t)
    type(torch_tensor), intent(in) :: t

    square = t*t
  end function square

  subroutine arithmetic()
    real(real32), target :: x(2, 3), y(2, 3), z(2, 3), turned(3, 2), factor(1)
    type(torch_tensor) :: a, b, c, d, s
    integer :: i, handles

    x = reshape([(i, i=1, 6)], shape(x))
    y = 2
    factor = 3
    call torch_tensor_from_array(a, x, torch_kCPU)
    call torch_tensor_from_array(b, y, torch_kCPU)
    call torch_tensor_from_array(c, z, torch_kCPU)
    call torch_tensor_from_array(s, factor, torch_kCPU)
    c = s*(a + b) - a/b + (-a)**2
    call check(all(z == 3*(x + y) - x/y + x**2), "an expression is written into the array")
    c = (a*a)**0.5_real64 + a**2_int8 + a**1.0_real32 + a**1_int64
    call check(all(z == 3*x + x**2), "powers of each kind")
    handles = live_handles()
    do i = 1, 20
      c = -(a + b)*(a - b)/(b**2) + square(square(b))
      call torch_tensor_sum(s, (a - b)**2)
      call torch_tensor_from_array(d, y, torch_kCPU, requires_grad=.true.)
    end do
    call check(live_handles() == handles + 2, "temporaries and rebinding do not leak")
    call check(factor(1) == sum((x - y)**2), "sum")
    call torch_tensor_mean(output=s, tensor=a)
    call check(factor(1) == 3.5, "mean")

    call torch_delete(d)
    d = a
    x = 0
    c = d
    call check(all(z == reshape([(i, i=1, 6)], shape(z))), "a new tensor has its own values")
    call check(all(d%get_stride() == [3, 1]), "in torch's order")
    call torch_tensor_from_array(s, turned, torch_kCPU, permute_dims=[2_int32, 1_int32])
    s = c
    call check(all(turned == transpose(z)), "assignment follows a permutation")
    c = c
    call c%print()
    call c%zero()
    call check(all(z == 0), "zero")
  end subroutine arithmetic

  subroutine conversions()
    real(real64), target :: wide(2)
    integer(int32), target :: whole(2)
    type(torch_tensor) :: ones, a, b
    integer(int32) :: dtype

    call torch_tensor_from_array(a, wide, torch_kCPU)
    do dtype = torch_kUInt8, torch_kFloat64
      wide = 0
      call torch_tensor_ones(ones, 1_int32, [2_int64], dtype, torch_kCPU)
      call torch_tensor_to(source_tensor=ones, target_tensor=a, non_blocking=.true.)
      call check(all(wide == 1), "ones of each dtype")
    end do
    wide = [-2.5, 7.0]
    call torch_tensor_from_array(b, whole, torch_kCPU)
    call torch_tensor_to(a, b)
    call check(all(whole == [-2, 7]), "reals truncate")
  end subroutine conversions

  subroutine gradients()
    real(real64), target :: x(2), y(2), z(2), slope(2), total(1)
    type(torch_tensor) :: a, b, q, g, seed, loss, fresh

    x = [2, 3]
    y = [6, 4]
    call torch_tensor_from_array(a, x, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(b, y, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(q, z, torch_kCPU)
    call torch_tensor_from_array(g, slope, torch_kCPU)
    call torch_tensor_from_array(loss, total, torch_kCPU)
    call torch_tensor_ones(seed, 1_int32, q%get_shape(), q%get_dtype(), torch_kCPU)
    q = a**3 - b*b/a
    call check(q%requires_grad() .and. near(z, x**3 - y*y/x), "assignment keeps the graph")
    call torch_tensor_backward(q, seed, retain_graph=.true.)
    call torch_tensor_get_gradient(g, a)
    call check(near(slope, 3*x**2 + y*y/x**2), "dq/da")
    call torch_tensor_backward(tensor=q, external_gradient=seed)
    call torch_tensor_get_gradient(gradient=g, tensor=b)
    call check(near(slope, -4*y/x), "a second pass accumulates")
    call b%zero_grad()
    call torch_tensor_get_gradient(g, b)
    call check(all(slope == 0), "zero_grad")

    q = b*b
    call torch_tensor_sum(loss, q)
    call torch_tensor_backward(loss, .false.)
    call torch_tensor_get_gradient(fresh, b)
    g = fresh
    call check(near(slope, 2*y), "the same variable takes a new graph")
    b = b - g
    call check(b%requires_grad() .and. all(y == [-6, -4]), "a leaf takes values and stays a leaf")
    call torch_tensor_zero_grad(b)
    call torch_tensor_mean(loss, b*b)
    call torch_tensor_backward(loss)
    call torch_tensor_get_gradient(g, b)
    call check(near(slope, y), "and has gradients again")
    q = seed
    call check(.not. q%requires_grad(), "plain values end a graph")
  end subroutine gradients

  subroutine overwritten_operands()
    real(real64), target :: x(2), z(2), slope(2)
    type(torch_tensor) :: a, q, g, loss

    x = [2, 3]
    z = 5
    call torch_tensor_from_array(a, x, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(q, z, torch_kCPU)
    call torch_tensor_from_array(g, slope, torch_kCPU)
    q = q*a
    q = q*a
    call torch_tensor_sum(loss, q)
    x = 0
    call torch_tensor_backward(loss)
    call torch_tensor_get_gradient(g, a)
    call check(all(slope == [20, 30]), "gradients use the values that were computed with")
  end subroutine overwritten_operands

  subroutine losses()
    real(real64), target :: x(2, 3), y(2, 3), each(2, 3), rows(2), total(1), logs(2, 3)
    integer(int32), target :: labels(2)
    type(torch_tensor) :: a, b, loss, classes

    x = reshape([1, 0, 2, 5, 4, 1], shape(x))
    y = reshape([0, 1, 0, 0, 1, 0], shape(y))
    labels = [2, 0]
    logs = x - spread(log(sum(exp(x), 2)), 2, 3)
    call torch_tensor_from_array(a, x, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(b, y, torch_kCPU)
    call torch_tensor_from_array(classes, labels, torch_kCPU)
    call torch_tensor_from_array(loss, total, torch_kCPU)
    call torch_loss_mse(loss, a, b)
    call check(near(total, [sum((x - y)**2)/6]), "mse")
    call torch_loss_mse(loss_tensor=loss, input_tensor=a, target_tensor=b, &
      reduction_type=torch_kSum)
    call check(near(total, [sum((x - y)**2)]), "its sum")
    call torch_loss_l1(loss, a, b)
    call check(near(total, [sum(abs(x - y))/6]), "l1")
    call torch_loss_cross_entropy(loss, a, b)
    call check(near(total, [-sum(y*logs)/2]), "cross entropy with probabilities")
    call torch_tensor_backward(loss)
    call torch_tensor_from_array(loss, each, torch_kCPU)
    call torch_tensor_get_gradient(loss, a)
    call check(near([each], [(exp(logs) - y)/2]), "its gradient")
    call torch_loss_mse(loss, a, b, torch_kNone)
    call check(near([each], [(x - y)**2]), "no reduction")
    call torch_tensor_from_array(loss, rows, torch_kCPU)
    call torch_loss_cross_entropy(loss, a, classes, torch_kNone)
    call check(near(rows, -sum(y*logs, 2)), "cross entropy with classes")
  end subroutine losses

  !> The model is sum(x**3), and has no parameters.
  subroutine through_a_model()
    real(real64), target :: x(3), total(1), slope(3)
    type(torch_model) :: model
    type(torch_tensor) :: a, energy, g

    x = [1, 2, 3]
    call torch_model_load(model, "cubes.pt", torch_kCPU)
    call torch_tensor_from_array(a, x, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(energy, total, torch_kCPU)
    call torch_tensor_from_array(g, slope, torch_kCPU)
    call torch_model_forward(model, [a], [energy], requires_grad=.true.)
    call check(total(1) == 36, "a result with a graph is written into the array")
    call torch_tensor_backward(energy)
    call torch_tensor_get_gradient(g, a)
    call check(all(slope == 3*x**2), "and its graph reaches the original of a copy")
    x = 1
    call torch_model_forward(model, [a], [energy])
    call check(total(1) == 3, "a scalar result fills one element")
    call check(.not. energy%requires_grad(), "and has no graph unless that is asked for")
  end subroutine through_a_model

end program autograd
