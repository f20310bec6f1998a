!> Every name of torch_api, with every keyword. It runs among its models.
program cp2k_names
  use, intrinsic :: iso_c_binding, only: c_associated, c_loc, c_ptr
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  ! allow(use-all)
  use torch_api
  implicit none (type, external)

  type(torch_model_type) :: model
  type(torch_dict_type) :: inputs, outputs
  type(torch_tensor_type) :: a, b, c

  call aliases()
  call copies()
  call dicts()
  call autograd()
  call echoed_inputs()
  call plain_tensors()
  call named_method()
  call attributes()
  call metadata()
  call devices()
  call torch_tensor_release(tensor=a)
  call torch_tensor_release(b)
  call torch_tensor_release(c)
  call torch_dict_release(dict=inputs)
  call torch_dict_release(outputs)
  call torch_model_release(model=model)
  call torch_model_release(model)
  call check(live_handles() == 0, "rebinding and releasing leave no handle")
  print "(a)", "done"

contains

  include "checks.inc"

  logical function holds(tensor, expected)
    type(torch_tensor_type), intent(in) :: tensor
    integer, intent(in) :: expected(:)
    real(real64), pointer :: values(:)

    call torch_tensor_data_ptr(tensor, values)
    holds = size(values) == size(expected)
    if (holds) holds = all(values == expected)
  end function holds

  subroutine aliases()
    integer(int32), allocatable :: small(:)
    integer(int64), allocatable :: large(:, :), empty(:, :)
    real(real32), allocatable :: narrow(:, :, :)
    real(real64), allocatable :: wide(:, :, :, :), seven(:, :, :, :, :, :, :)
    integer(int32), pointer :: to_small(:)
    integer(int64), pointer :: to_large(:, :)
    real(real32), pointer :: to_narrow(:, :, :)
    real(real64), pointer :: to_wide(:, :, :, :), to_seven(:, :, :, :, :, :, :)
    integer :: i

    allocate (small(-1:1))
    call torch_tensor_from_array(tensor=a, source=small, requires_grad=.false.)
    small(:) = [4, 5, 6]
    call torch_tensor_data_ptr(tensor=a, data_ptr=to_small)
    call check(all(to_small == [4, 5, 6]) .and. lbound(to_small, 1) == 1, "later writes are seen")
    large = reshape([(i, i=1, 6)], [2, 3])
    call torch_tensor_from_array(a, large)
    call torch_tensor_data_ptr(a, to_large)
    call check(all(shape(to_large) == [2, 3]) .and. all(to_large == large), "int64, rank 2")
    narrow = reshape([(i, i=1, 30)], [2, 3, 5])
    call torch_tensor_from_array(a, narrow)
    call torch_tensor_data_ptr(a, to_narrow)
    call check(all(shape(to_narrow) == [2, 3, 5]) .and. all(to_narrow == narrow), "real32, rank 3")
    wide = reshape([(i, i=1, 24)], [1, 2, 3, 4])
    call torch_tensor_from_array(a, wide)
    call torch_tensor_data_ptr(a, to_wide)
    call check(all(shape(to_wide) == shape(wide)) .and. all(to_wide == wide), "real64, rank 4")
    seven = reshape(wide, [2, 1, 2, 1, 3, 1, 2])
    call torch_tensor_from_array(a, seven)
    call torch_tensor_data_ptr(a, to_seven)
    call check(all(shape(to_seven) == shape(seven)) .and. all(to_seven == seven), "rank 7")
    allocate (empty(3, 1:-1))
    call torch_tensor_from_array(a, empty)
    call torch_tensor_data_ptr(a, to_large)
    call check(.not. associated(to_large), "an empty tensor has no data")
  end subroutine aliases

  subroutine copies()
    real(real64), allocatable :: x(:)
    real(real64), pointer :: values(:)
    type(c_ptr) :: first

    call torch_tensor_release(a)
    x = [1, 2, 3]
    call torch_tensor_reset_from_array(tensor=a, source=x, requires_grad=.false.)
    x(:) = [4, 5, 6]
    call check(holds(a, [1, 2, 3]), "a reset copies")
    call torch_tensor_data_ptr(a, values)
    first = c_loc(values)
    call torch_tensor_reset_from_array(a, x)
    call torch_tensor_data_ptr(a, values)
    call check(holds(a, [4, 5, 6]) .and. c_associated(first, c_loc(values)), "into the same memory")
    x = [7, 8]
    call torch_tensor_reset_from_array(a, x)
    call check(holds(a, [7, 8]), "or into new memory")
    call torch_tensor_from_array(a, x)
    call torch_tensor_reset_from_array(b, x)
    call torch_tensor_to_device_leaf(tensor=a, requires_grad=.true.)
    x(1) = 9
    call check(holds(a, [9, 8]) .and. holds(b, [7, 8]), "a leaf on the CPU still aliases")
  end subroutine copies

  subroutine dicts()
    real(real64), allocatable :: x(:), y(:)
    character(20) :: padded

    x = [1]
    y = [2]
    padded = "key"
    call torch_dict_create(dict=inputs)
    call torch_tensor_from_array(a, x)
    call torch_dict_insert(dict=inputs, key=padded, tensor=a)
    call torch_tensor_from_array(a, y)
    call torch_dict_insert(inputs, "key", a)
    call torch_dict_clone(source=inputs, target=outputs)
    call torch_dict_insert(outputs, "extra", a)
    call torch_tensor_release(a)
    call torch_dict_release(inputs)
    call torch_dict_get(dict=outputs, key="key", tensor=b)
    call torch_dict_get(outputs, "extra   ", c)
    call torch_dict_release(outputs)
    call check(holds(b, [1]) .and. holds(c, [2]), "the first value stays, and outlives its dicts")
    x(1) = 3
    call check(torch_tensor_item_double(tensor=b) == 3, "a clone shares the tensors")
  end subroutine dicts

  subroutine autograd()
    real(real64), allocatable :: x(:, :), w(:, :), u(:), v(:), outer(:)
    real(real64), pointer :: values(:, :)
    type(torch_tensor_type) :: leaves(3), grads(3), total
    integer :: i

    ! Torch sees [3, 2]: take its second row, repeat that four times and weigh the copies.
    x = reshape([(i, i=1, 6)], [2, 3])
    w = reshape([(i, i=1, 8)], [2, 4])
    call torch_tensor_from_array(leaves(1), x, requires_grad=.true.)
    call torch_tensor_from_array(c, w)
    do i = 1, 2
      call torch_tensor_narrow(tensor=leaves(1), dim=0, start_index=1, length=1, result=a)
      call torch_tensor_expand_dim(tensor=a, dim=0, extent=4, result=b)
      call torch_tensor_weighted_sum(values=b, weights=c, result=total)
      call torch_tensor_backward_scalar(tensor=total)
      if (i == 1) call torch_tensor_grad(tensor=leaves(1), grad=grads(1))
    end do
    call check(torch_tensor_item_double(total) == 3*16 + 4*20, "a weighted sum of views")
    call torch_tensor_data_ptr(grads(1), values)
    call check(all([values] == [0, 0, 16, 20, 0, 0]), "a gradient is an independent copy")
    call torch_dict_create(inputs)
    call torch_dict_insert(inputs, "repeated", b)
    call torch_dict_get(inputs, "repeated", b)
    call torch_tensor_data_ptr(b, values)
    call check(all(values == spread(x(:, 2), 2, 4)), "a dict gives contiguous tensors")

    u = [1, 2]
    v = [3, 4]
    outer = [10]
    call torch_tensor_reset_from_array(leaves(2), u, requires_grad=.true.)
    call torch_tensor_from_array(leaves(3), v)
    call torch_tensor_to_device_leaf(leaves(3), .true.)
    call torch_tensor_weighted_sum(leaves(2), leaves(3), total)
    call torch_tensor_backward_scalar(total)
    call torch_tensor_narrow(leaves(3), 0, 1, 1, a)
    call torch_tensor_from_array(b, outer)
    call torch_tensor_backward(tensor=a, outer_grad=b)
    call torch_tensor_grad_batch3(tensor1=leaves(1), tensor2=leaves(2), tensor3=leaves(3), &
      grad1=grads(1), grad2=grads(2), grad3=grads(3))
    call torch_tensor_data_ptr(grads(1), values)
    call check(all([values] == [0, 0, 32, 40, 0, 0]), "gradients accumulate")
    call check(holds(grads(2), [3, 4]) .and. holds(grads(3), [1, 12]), "three gradients")

    call torch_tensor_reset_from_array(leaves(2), v, requires_grad=.true.)
    call torch_tensor_weighted_sum(leaves(2), leaves(2), total)
    call torch_tensor_backward_scalar(total)
    call torch_tensor_grad(leaves(2), grads(2))
    call check(holds(grads(2), [6, 8]), "a reset clears the gradient")
    call torch_tensor_release(total)
    do i = 1, 3
      call torch_tensor_release(leaves(i))
      call torch_tensor_release(grads(i))
    end do
  end subroutine autograd

  subroutine echoed_inputs()
    real(real64), allocatable :: x(:), bulk(:, :)
    character(200) :: padded

    ! So large that freeing it unmaps it, and any later read is a crash.
    allocate (bulk(1000, 5000))
    x = [1, 2, 3]
    padded = "potential.pt"
    call torch_model_load(model=model, filename=padded)
    call torch_model_disable_parameter_gradients(model=model)
    call torch_model_freeze(model=model)
    call torch_model_freeze(model)
    call torch_dict_create(inputs)
    call torch_tensor_from_array(a, x)
    call torch_dict_insert(inputs, "x", a)
    call torch_tensor_from_array(a, bulk)
    call torch_dict_insert(inputs, "bulk", a)
    call torch_dict_create(outputs)
    call torch_dict_insert(outputs, "force", a)
    call torch_model_forward(model=model, inputs=inputs, outputs=outputs)
    deallocate (bulk)
    call torch_dict_get(outputs, "force", b)
    call check(holds(b, [-2, -4, -6]), "forces by autograd replace the old entry")
    x(:) = [5, 6, 7]
    call torch_dict_create(inputs)
    call torch_tensor_from_array(a, x)
    call torch_dict_insert(inputs, "x", a)
    call torch_dict_insert(inputs, "bulk", a)
    call torch_model_forward(model, inputs, outputs)
    call torch_dict_get(outputs, "force", c)
    call check(holds(c, [-10, -12, -14]) .and. holds(b, [-2, -4, -6]), "the next step")
  end subroutine echoed_inputs

  subroutine plain_tensors()
    real(real64), allocatable :: x(:), y(:)

    x = [5, 7]
    y = [1, 2]
    call torch_model_load(model, "plain.pt")
    call torch_dict_create(inputs)
    call torch_tensor_from_array(a, y)
    call torch_dict_insert(inputs, "right", a)
    call torch_tensor_from_array(a, x)
    call torch_dict_insert(inputs, "left", a)
    call torch_model_forward(model, inputs, outputs)
    call torch_dict_get(outputs, "output_0", b)
    call torch_dict_get(outputs, "output_1", c)
    call check(holds(b, [6, 9]) .and. holds(c, [4, 5]), "plain tensors, by parameter name")
  end subroutine plain_tensors

  subroutine named_method()
    integer(int64), allocatable :: message(:, :)
    real(real64), pointer :: values(:, :)

    allocate (message(0, 3))
    call torch_model_load(model, "functional.pt")
    call torch_model_remap_device_constants(model=model)
    call torch_model_freeze_preserving_method(model=model, method_name="table  ")
    call torch_dict_create(inputs)
    call torch_tensor_from_array(a, message)
    call torch_dict_insert(inputs, "message", a)
    call torch_model_forward_mol_tensor(model=model, method_name="table  ", inputs=inputs, output=b)
    call torch_tensor_data_ptr(b, values)
    call check(all(shape(values) == [2, 3]) .and. all([values] == [0, 3, 1, 4, 2, 5]), &
      "no forward, an empty input and a transposed result")
  end subroutine named_method

  subroutine attributes()
    integer :: version
    integer(int64) :: seed
    real(real64) :: cutoff
    character(80) :: label
    character(80), allocatable :: kinds(:), none(:)

    call torch_model_load(model, "potential.pt")
    call torch_model_freeze(model)
    label = repeat("x", 80)
    call torch_model_get_attr(model=model, key="version  ", dest=version)
    call torch_model_get_attr(model, "seed", seed)
    call torch_model_get_attr(model, "cutoff", cutoff)
    call torch_model_get_attr(model, "label", label)
    call torch_model_get_attr(model, "kinds", kinds)
    call torch_model_get_attr(model, "none", none)
    call check(version == 2 .and. seed == 2_int64**40 .and. cutoff == 0.1_real64, "numbers")
    call check(label == "water" .and. all(kinds == ["H ", "Cu"]), "strings padded with blanks")
    call check(size(none) == 0, "an empty list")
  end subroutine attributes

  subroutine metadata()
    character(:), allocatable :: first, second

    call torch_model_load_with_metadata(model=model, filename="potential.pt", key1="r_max", &
      value1=first, key2="missing", value2=second)
    call check(first == "5.0" .and. len(first) == 3 .and. len(second) == 0, "metadata at load")
    first = torch_model_read_metadata(filename="potential.pt  ", key="config  ")
    call check(first == repeat("abcd", 58000), "large metadata")
    call check(len(torch_model_read_metadata("potential.pt", "missing")) == 0, "missing metadata")
  end subroutine metadata

  subroutine devices()
    character(1024) :: expected
    integer :: count

    expected = argument(1)
    read (expected, *) count
    call check(torch_cuda_device_count() == count, "torch's count of GPUs")
    call check(torch_cuda_is_available() .eqv. count > 0, "whether there is one")
    call torch_allow_tf32(allow_tf32=.true.)
    call torch_use_cuda(use_cuda=.false.)
    call plain_tensors()
    call torch_use_cuda(.true.)
  end subroutine devices

end program cp2k_names
