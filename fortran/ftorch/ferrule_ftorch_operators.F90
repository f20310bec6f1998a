#include "../include/macros.inc"
!> Arithmetic, assignment, losses and autograd on ftorch's tensors.
module ferrule_ftorch_operators
  use, intrinsic :: iso_c_binding, only: c_int, c_int32_t, c_loc, c_null_char, c_ptr
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  use ferrule_autograd_c, only: ferrule_tensor_apply, ferrule_tensor_assign, &
    ferrule_tensor_clone, ferrule_tensor_loss, ferrule_tensor_untrack
  use ferrule_c, only: c_array, c_flag, dtype_int8, dtype_int16, dtype_int32, dtype_int64, &
    dtype_real32, dtype_real64, error_argument, ferrule_array_init, ferrule_tensor_backward, &
    ferrule_tensor_borrow, ferrule_tensor_gradient, ferrule_tensor_release, handle_kind, null_handle
  use ferrule_errors, only: require
  use ferrule_ftorch_arrays, only: torch_tensor_ones
  use ferrule_ftorch_tensors, only: give_back, is_made, lend, require_made, take_handle, &
    torch_tensor, writable_handle
  use ferrule_strings, only: c_string, decimal
  use ftorch_types, only: torch_kCPU, torch_kFloat32, torch_kMean, torch_kNone, torch_kSum
  implicit none (type, external)
  private
  public :: assignment(=), operator(+), operator(-), operator(*), operator(/), operator(**)
  public :: torch_tensor_to, torch_tensor_sum, torch_tensor_mean, torch_loss_mse, torch_loss_l1, &
    torch_loss_cross_entropy, torch_tensor_backward, torch_tensor_get_gradient

  interface assignment(=)
    module procedure assign
  end interface assignment(=)

  interface operator(+)
    module procedure add
  end interface operator(+)

  interface operator(-)
    module procedure subtract, negate
  end interface operator(-)

  interface operator(*)
    module procedure multiply
  end interface operator(*)

  interface operator(/)
    module procedure divide
  end interface operator(/)

  interface operator(**)
    module procedure power_int8, power_int16, power_int32, power_int64, power_real32, power_real64
  end interface operator(**)

  interface torch_tensor_backward
    module procedure backward_with_gradient, backward_with_ones
  end interface torch_tensor_backward

contains

  !> Writes into the memory of `output`, or gives it some if it has none. The graph goes along, and
  !> so does the lack of one.
  recursive subroutine assign(output, input)
    type(torch_tensor), intent(inout), target :: output
    type(torch_tensor), intent(in), target :: input
    character(*), parameter :: caller = "assignment"

    call require_made(input, caller)
    if (is_made(output)) then
      if (output%requires_grad()) then
        if (.not. input%requires_grad()) then
          call require(ferrule_tensor_untrack(output%state%handle), caller)
        end if
      end if
    end if
    call copy(input, output, caller)
  end subroutine assign

  !> The same, but a tensor that was made with `requires_grad` keeps that, as its dtype and device.
  recursive subroutine torch_tensor_to(source_tensor, target_tensor, non_blocking)
    type(torch_tensor), intent(in), target :: source_tensor
    type(torch_tensor), intent(inout), target :: target_tensor
    logical, intent(in), optional :: non_blocking

    if (present(non_blocking)) continue  ! It permits an early return, and does not demand one.
    call copy(source_tensor, target_tensor, "torch_tensor_to")
  end subroutine torch_tensor_to

  recursive subroutine copy(input, output, caller)
    type(torch_tensor), intent(in), target :: input
    type(torch_tensor), intent(inout), target :: output
    character(*), intent(in) :: caller
    integer(handle_kind) :: source, duplicate

    source = lend(input, caller)
    if (is_made(output)) then
      call require(ferrule_tensor_assign(writable_handle(output, caller), source), caller)
    else
      duplicate = null_handle
      call require(ferrule_tensor_clone(source, c_null_char, duplicate), caller)
      call take_handle(output, duplicate, caller)
    end if
    call give_back(input, source)
  end subroutine copy

  !> Like an assignment from a new handle, which this takes over.
  recursive subroutine store(handle, output, caller)
    integer(handle_kind), intent(inout) :: handle
    type(torch_tensor), intent(inout), target :: output
    character(*), intent(in) :: caller

    if (is_made(output)) then
      call require(ferrule_tensor_assign(writable_handle(output, caller), handle), caller)
      call require(ferrule_tensor_release(handle), caller)
    else
      call take_handle(output, handle, caller)
    end if
  end subroutine store

  recursive subroutine apply(operation, first, second, output, caller)
    character(*), intent(in) :: operation, caller
    type(torch_tensor), intent(in), target :: first
    type(torch_tensor), intent(in), optional, target :: second
    type(torch_tensor), intent(inout), target :: output
    integer(handle_kind) :: left, right, outcome

    left = lend(first, caller)
    right = null_handle
    if (present(second)) right = lend(second, caller)
    outcome = null_handle
    call require(ferrule_tensor_apply(c_string(operation), left, right, outcome), caller)
    call give_back(first, left)
    if (present(second)) call give_back(second, right)
    call store(outcome, output, caller)
  end subroutine apply

  recursive type(torch_tensor) function add(tensor1, tensor2) result(output)
    type(torch_tensor), intent(in), target :: tensor1, tensor2

    call apply("add", tensor1, tensor2, output, "operator(+)")
  end function add

  recursive type(torch_tensor) function subtract(tensor1, tensor2) result(output)
    type(torch_tensor), intent(in), target :: tensor1, tensor2

    call apply("subtract", tensor1, tensor2, output, "operator(-)")
  end function subtract

  recursive type(torch_tensor) function multiply(tensor1, tensor2) result(output)
    type(torch_tensor), intent(in), target :: tensor1, tensor2

    call apply("multiply", tensor1, tensor2, output, "operator(*)")
  end function multiply

  recursive type(torch_tensor) function divide(tensor1, tensor2) result(output)
    type(torch_tensor), intent(in), target :: tensor1, tensor2

    call apply("divide", tensor1, tensor2, output, "operator(/)")
  end function divide

  recursive type(torch_tensor) function negate(tensor) result(output)
    type(torch_tensor), intent(in), target :: tensor

    call apply("negate", tensor, output=output, caller="operator(-)")
  end function negate

#define ELEMENT integer
#define DTYPE int8
#include "../ftorch/ftorch_power.inc"
#undef DTYPE
#define DTYPE int16
#include "../ftorch/ftorch_power.inc"
#undef DTYPE
#define DTYPE int32
#include "../ftorch/ftorch_power.inc"
#undef DTYPE
#define DTYPE int64
#include "../ftorch/ftorch_power.inc"
#undef DTYPE
#undef ELEMENT
#define ELEMENT real
#define DTYPE real32
#include "../ftorch/ftorch_power.inc"
#undef DTYPE
#define DTYPE real64
#include "../ftorch/ftorch_power.inc"
#undef DTYPE
#undef ELEMENT

  recursive subroutine raise(tensor, power, dtype, output)
    type(torch_tensor), intent(in), target :: tensor
    type(c_ptr), value :: power
    integer(c_int32_t), intent(in) :: dtype
    type(torch_tensor), intent(inout), target :: output
    character(*), parameter :: caller = "operator(**)"
    type(torch_tensor) :: exponent
    type(c_array) :: scalar
    integer(handle_kind) :: handle

    call require(ferrule_array_init(scalar, power, dtype, 0_c_int32_t, [0_int64]), caller)
    handle = null_handle
    call require(ferrule_tensor_borrow(scalar, c_flag(.false.), handle), caller)
    call take_handle(exponent, handle, caller)
    call apply("power", tensor, exponent, output, caller)
  end subroutine raise

  recursive subroutine torch_tensor_sum(output, tensor)
    type(torch_tensor), intent(inout), target :: output
    type(torch_tensor), intent(in), target :: tensor

    call apply("sum", tensor, output=output, caller="torch_tensor_sum")
  end subroutine torch_tensor_sum

  recursive subroutine torch_tensor_mean(output, tensor)
    type(torch_tensor), intent(inout), target :: output
    type(torch_tensor), intent(in), target :: tensor

    call apply("mean", tensor, output=output, caller="torch_tensor_mean")
  end subroutine torch_tensor_mean

  recursive subroutine torch_loss_mse(loss_tensor, input_tensor, target_tensor, reduction_type)
    type(torch_tensor), intent(inout), target :: loss_tensor
    type(torch_tensor), intent(in), target :: input_tensor, target_tensor
    integer(c_int), intent(in), optional :: reduction_type

    call compare("mse", loss_tensor, input_tensor, target_tensor, reduction_type)
  end subroutine torch_loss_mse

  recursive subroutine torch_loss_l1(loss_tensor, input_tensor, target_tensor, reduction_type)
    type(torch_tensor), intent(inout), target :: loss_tensor
    type(torch_tensor), intent(in), target :: input_tensor, target_tensor
    integer(c_int), intent(in), optional :: reduction_type

    call compare("l1", loss_tensor, input_tensor, target_tensor, reduction_type)
  end subroutine torch_loss_l1

  !> The target holds probabilities, or else classes that count from 0.
  recursive subroutine torch_loss_cross_entropy(loss_tensor, input_tensor, target_tensor, &
      reduction_type)
    type(torch_tensor), intent(inout), target :: loss_tensor
    type(torch_tensor), intent(in), target :: input_tensor, target_tensor
    integer(c_int), intent(in), optional :: reduction_type

    call compare("cross_entropy", loss_tensor, input_tensor, target_tensor, reduction_type)
  end subroutine torch_loss_cross_entropy

  recursive subroutine compare(loss, output, input, truth, reduction_type)
    character(*), intent(in) :: loss
    type(torch_tensor), intent(inout), target :: output
    type(torch_tensor), intent(in), target :: input, truth
    integer(c_int), intent(in), optional :: reduction_type
    character(*), parameter :: reductions(torch_kNone:torch_kSum) = ["none", "mean", "sum "]
    character(len("torch_loss_") + len(loss)) :: caller
    integer(handle_kind) :: left, right, outcome
    integer(c_int) :: reduction

    caller = "torch_loss_"//loss
    reduction = torch_kMean
    if (present(reduction_type)) reduction = reduction_type
    if (reduction < torch_kNone .or. reduction > torch_kSum) then
      call require(error_argument, caller, "There is no reduction "// &
        trim(decimal(int(reduction, int64)))//". Use torch_kNone, torch_kMean or torch_kSum.")
    end if
    left = lend(input, caller)
    right = lend(truth, caller)
    outcome = null_handle
    call require(ferrule_tensor_loss(c_string(loss), left, right, c_string(reductions(reduction)), &
      outcome), caller)
    call give_back(input, left)
    call give_back(truth, right)
    call store(outcome, output, caller)
  end subroutine compare

  recursive subroutine backward_with_gradient(tensor, external_gradient, retain_graph)
    type(torch_tensor), intent(in), target :: tensor, external_gradient
    logical, intent(in), optional :: retain_graph
    integer(handle_kind) :: seed

    seed = lend(external_gradient, "torch_tensor_backward")
    call backward(tensor, seed, retain_graph)
    call give_back(external_gradient, seed)
  end subroutine backward_with_gradient

  !> As in FTorch 1.1, this differentiates the sum of a tensor that is no scalar.
  recursive subroutine backward_with_ones(tensor, retain_graph)
    type(torch_tensor), intent(in), target :: tensor
    logical, intent(in), optional :: retain_graph
    character(*), parameter :: caller = "torch_tensor_backward"
    type(torch_tensor) :: ones
    integer(int64), allocatable :: extents(:)

    call require_made(tensor, caller)
    extents = tensor%get_shape()
    if (all(extents == 1)) then
      call backward(tensor, null_handle, retain_graph)
    else
      call torch_tensor_ones(ones, size(extents, kind=c_int), extents, torch_kFloat32, torch_kCPU)
      call backward_with_gradient(tensor, ones, retain_graph)
    end if
  end subroutine backward_with_ones

  recursive subroutine backward(tensor, seed, retain_graph)
    type(torch_tensor), intent(in), target :: tensor
    integer(handle_kind), intent(in) :: seed
    logical, intent(in), optional :: retain_graph
    character(*), parameter :: caller = "torch_tensor_backward"
    integer(handle_kind) :: handle

    if (.not. tensor%requires_grad()) then
      call require(error_argument, caller, "The tensor is in no autograd graph. Make an input "// &
        "with requires_grad=.true., and pass that to torch_model_forward too.")
    end if
    handle = lend(tensor, caller)
    call require(ferrule_tensor_backward(handle, seed, c_flag(retain_graph)), caller)
    call give_back(tensor, handle)
  end subroutine backward

  !> Assigns the present gradient of `tensor` to `gradient`.
  recursive subroutine torch_tensor_get_gradient(gradient, tensor)
    type(torch_tensor), intent(inout), target :: gradient
    type(torch_tensor), intent(in), target :: tensor
    character(*), parameter :: caller = "torch_tensor_get_gradient"
    integer(handle_kind) :: outcome

    call require_made(tensor, caller)
    if (tensor%state%handle == null_handle) then
      call require(error_argument, caller, "The tensor has no gradient. Make it with "// &
        "requires_grad=.true., and mind the order of the arguments: gradient, tensor.")
    end if
    outcome = null_handle
    call require(ferrule_tensor_gradient(tensor%state%handle, outcome), caller)
    call store(outcome, gradient, caller)
  end subroutine torch_tensor_get_gradient

end module ferrule_ftorch_operators
