!> All that ftorch does without Python. The models are bundles: 2*x, and (a + b, a - b).
program inference
  use, intrinsic :: iso_c_binding, only: c_int64_t, c_loc
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  ! allow(use-all)
  use ftorch
  use ftorch_test_utils, only: allclose, assert_isclose
  implicit none (type, external)
  integer :: before

  before = live_handles()
  call wraps_arrays()
  call reorders_axes()
  call owns_memory()
  call runs_models()
  call beside_torch_api()
  call check(live_handles() == before, "what goes out of scope is released")
  call check(allclose([1.0, 2.0], [1.0, 2.001], "near", 1e-3, print_result=.false.), "allclose")
  call check(.not. assert_isclose(1.0, 1.001, "far", print_result=.false.), "isclose")
  print "(a)", "done"

contains

  include "../fortran/checks.inc"

  subroutine wraps_arrays()
    integer(int8), target :: a(2)
    integer(int16), target :: b(2, 3)
    integer(int32), target :: c(2, 3, 4)
    integer(int64), target :: d(2, 3, 4, 5)
    real(real32), target :: e(2, 3, 4, 5, 6)
    real(real64), allocatable, target :: f(:, :)
    type(torch_tensor) :: t(6)
    integer :: i

    allocate (f(0:4, 3))
    call torch_tensor_from_array(t(1), a, torch_kCPU)
    call torch_tensor_from_array(t(2), b, [1_ftorch_int, 2_ftorch_int], torch_kCPU)
    call torch_tensor_from_array(tensor=t(3), data_in=c, device_type=torch_kCPU, device_index=-1)
    call torch_tensor_from_array(t(4), d, torch_kCPU, -1, .false.)
    call torch_tensor_from_array(t(5), e, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(t(6), f(:2, :), torch_kCPU)
    call check(all([(t(i)%get_dtype(), i=1, 6)] == [1, 2, 3, 4, 6, 7]), "dtypes")
    call check(all([(t(i)%get_rank(), i=1, 6)] == [1, 2, 3, 4, 5, 2]), "ranks")
    call check(all(t(5)%get_shape() == shape(e)) .and. all(t(5)%shape() == shape(e)), "shape")
    call check(all(t(4)%get_stride() == [1, 2, 6, 24]), "strides are Fortran's")
    call check(all(t(6)%stride() == [1, 5]), "a leading section stays where it is")
    call check(t(1)%rank() == 1 .and. t(1)%dtype() == torch_kInt8, "the names of version 2")
    call check(t(1)%get_device_type() == torch_kCPU .and. t(1)%device_type() == torch_kCPU, "CPU")
    call check(t(1)%get_device_index() == -1 .and. t(1)%device_index() == -1, "its index")
    call check(t(5)%requires_grad(), "requires_grad")
    call check(.not. torch_tensor_requires_grad(self=t(4)), "which is off by default")
    call torch_delete(t(5))
    call torch_delete(t)
    call torch_tensor_delete(t)
    call check(live_handles() == before, "deleting twice is harmless")
  end subroutine wraps_arrays

  subroutine reorders_axes()
    real(real32), target :: x(2, 3, 4)
    integer(ftorch_int), parameter :: order(3) = [3, 1, 2]
    type(torch_tensor) :: t

    call torch_tensor_from_array(t, x, layout=order, device_type=torch_kCPU)
    call check(all(t%get_shape() == [2, 3, 4]), "a layout keeps the shape")
    call check(all(t%get_stride() == [4, 8, 1]), "and lists the axes from the fastest")
    call torch_tensor_from_array_legacy(t, x, order, torch_kCPU)
    call check(all(torch_tensor_get_stride(t) == [4, 8, 1]), "also under its legacy name")
    call torch_tensor_from_blob(t, c_loc(x), 3_int32, shape(x, c_int64_t), order, torch_kFloat32, &
      torch_kCPU)
    call check(all(t%get_stride() == [4, 8, 1]), "and for a blob")
    call torch_tensor_from_array(t, x, torch_kCPU, permute_dims=order)
    call check(all(t%get_shape() == [4, 2, 3]), "permute_dims moves the extents")
    call check(all(t%get_stride() == [6, 1, 2]), "and their strides")
  end subroutine reorders_axes

  subroutine owns_memory()
    type(torch_tensor) :: t
    integer :: i

    do i = 1, 100
      call torch_tensor_zeros(t, 2_int32, [2_int64, 3_int64], torch_kFloat16, torch_kCPU)
    end do
    call check(live_handles() == before + 1, "binding again releases")
    call check(all(t%get_stride() == [3, 1]), "owned memory is in torch's order")
    call check(t%get_dtype() == torch_kFloat16, "half precision")
  end subroutine owns_memory

  subroutine runs_models()
    real(real32), target :: x(4, 3), y(4, 3), z(4, 3), transposed(3, 4), x4(2, 5, 4, 3)
    real(real64), target :: y4(2, 5, 4, 3)
    type(torch_model) :: doubles, pair
    type(torch_tensor) :: inputs(1), outputs(1), a, b, results(2)
    integer :: i

    call torch_model_load(doubles, "doubles.fpef", torch_kCPU)
    call torch_model_load(model=doubles, filename="doubles.fpef   ", device_type=torch_kCPU, &
      device_index=-1, requires_grad=.false., is_training=.false.)
    call check(.not. doubles%is_training(), "evaluation mode")
    call torch_tensor_from_array(inputs(1), x, torch_kCPU)
    call torch_tensor_from_array(outputs(1), y, torch_kCPU)
    x = reshape([(i, i=1, 12)], shape(x))
    call torch_model_forward(doubles, inputs, outputs)
    call check(all(y == 2*x), "x(batch, features), filled after it was wrapped")
    x = -x
    call torch_model_forward(model=doubles, input_tensors=inputs, output_tensors=outputs, &
      requires_grad=.false.)
    call check(all(y == 2*x), "the next call sees new values")
    call torch_tensor_from_array(a, transposed, torch_kCPU, permute_dims=[2_int32, 1_int32])
    call torch_model_forward(doubles, inputs, [a])
    call check(all(transposed == 2*transpose(x)), "a permuted output, in an array constructor")

    x4 = reshape([(i, i=1, size(x4))], shape(x4))
    call torch_tensor_from_array(a, x4, torch_kCPU, requires_grad=.true.)
    call torch_tensor_from_array(b, y4, torch_kCPU)
    call torch_model_forward(doubles, [a], [b])
    call check(all(y4 == 2*x4), "rank 4, into the other kind")
    call check(a%requires_grad(), "a copy in a constructor leaves the original alive")

    call torch_tensor_ones(a, 2_int32, shape(x, int64), torch_kFloat32, torch_kCPU)
    call torch_tensor_empty(b, 2_int32, shape(x, int64), torch_kFloat64, torch_kCPU)
    call torch_model_forward(doubles, [a], [b])
    call torch_model_load(pair, "pair.fpef", torch_kCPU)
    call torch_tensor_from_array(results(1), y, torch_kCPU)
    call torch_tensor_from_array(results(2), z, torch_kCPU)
    call torch_model_forward(pair, [inputs(1), a], results)
    call check(all(y == x + 1) .and. all(z == x - 1), "several inputs and outputs")
    call torch_model_forward(doubles, [b], outputs)
    call check(all(y == 4), "owned memory as output and as input")
    call torch_delete(pair)
  end subroutine runs_models

  subroutine beside_torch_api()
    use torch_api, only: cp2k_from_array => torch_tensor_from_array, torch_tensor_data_ptr, &
      torch_tensor_release, torch_tensor_type
    type(torch_tensor_type) :: t
    real(real64), allocatable :: x(:)
    real(real64), pointer :: p(:)

    allocate (x(3), source=7.0_real64)
    call cp2k_from_array(t, x)
    call torch_tensor_data_ptr(t, p)
    call check(all(p == 7), "torch_api links into the same program")
    call torch_tensor_release(t)
  end subroutine beside_torch_api

end program inference
