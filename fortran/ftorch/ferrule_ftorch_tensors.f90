!> The tensor type of `ftorch`: what it is bound to, and how C gets at it.
module ferrule_ftorch_tensors
  use, intrinsic :: iso_c_binding, only: c_int, c_int8_t, c_int32_t, c_loc, c_null_ptr, c_ptr
  use, intrinsic :: iso_fortran_env, only: int64, output_unit
  use ferrule_autograd_c, only: ferrule_tensor_assign, ferrule_tensor_clone, &
    ferrule_tensor_format, ferrule_tensor_requires_grad, ferrule_tensor_zero_gradient
  use ferrule_c, only: c_array, c_flag, device_cpu, dtype_int8, dtype_int16, dtype_int32, &
    dtype_int64, dtype_real16, dtype_real32, dtype_real64, dtype_uint8, element_bytes, &
    error_argument, ferrule_tensor_borrow, ferrule_tensor_describe, ferrule_tensor_release, &
    handle_kind, null_handle
  use ferrule_errors, only: require
  use ferrule_ftorch_devices, only: device_name, on_host
  use ferrule_ftorch_owners, only: empty, holds_tensor, original_of, owner, renew
  use ferrule_strings, only: copy_text
  use ftorch_types, only: torch_kCPU, torch_kCUDA, torch_kFloat64, torch_kUInt8
  implicit none (type, external)
  private
  public :: torch_tensor, torch_tensor_delete, torch_tensor_get_rank, torch_tensor_get_shape, &
    torch_tensor_get_stride, torch_tensor_get_dtype, torch_tensor_get_device_type, &
    torch_tensor_get_device_index, torch_tensor_requires_grad, torch_tensor_print, &
    torch_tensor_zero, torch_tensor_zero_grad
  public :: dtypes, is_made, require_made, take_handle, lend, give_back, writable_handle

  !> Ferrule's dtype for each of torch's.
  integer(c_int32_t), parameter :: dtypes(torch_kUInt8:torch_kFloat64) = [dtype_uint8, dtype_int8, &
    dtype_int16, dtype_int32, dtype_int64, dtype_real16, dtype_real32, dtype_real64]

  character(*), parameter :: not_made = "A tensor was never made, or has been deleted. Make it "// &
    "first, for instance with torch_tensor_from_array."

  type :: torch_tensor
    type(c_ptr) :: p = c_null_ptr  !! Not null while it is live, and no address of torch's.
    type(owner), allocatable :: state  !! For Ferrule's modules only.
  contains
    procedure :: get_rank => torch_tensor_get_rank
    procedure :: get_shape => torch_tensor_get_shape
    procedure :: get_stride => torch_tensor_get_stride
    procedure :: get_dtype => torch_tensor_get_dtype
    procedure :: get_device_type => torch_tensor_get_device_type
    procedure :: get_device_index => torch_tensor_get_device_index
    procedure :: rank => torch_tensor_get_rank
    procedure :: shape => torch_tensor_get_shape
    procedure :: stride => torch_tensor_get_stride
    procedure :: dtype => torch_tensor_get_dtype
    procedure :: device_type => torch_tensor_get_device_type
    procedure :: device_index => torch_tensor_get_device_index
    procedure :: requires_grad => torch_tensor_requires_grad
    procedure :: zero => torch_tensor_zero
    procedure :: zero_grad => torch_tensor_zero_grad
    procedure :: print => torch_tensor_print
  end type torch_tensor

contains

  recursive pure logical function is_made(tensor)
    type(torch_tensor), intent(in) :: tensor

    is_made = allocated(tensor%state)
    if (is_made) is_made = tensor%state%content == holds_tensor
  end function is_made

  recursive subroutine require_made(tensor, caller)
    type(torch_tensor), intent(in) :: tensor
    character(*), intent(in) :: caller

    if (.not. is_made(tensor)) call require(error_argument, caller, not_made)
  end subroutine require_made

  !> Binds `tensor` to a new handle, which it will release.
  recursive subroutine take_handle(tensor, handle, caller)
    type(torch_tensor), intent(inout) :: tensor
    integer(handle_kind), value :: handle
    character(*), intent(in) :: caller

    call renew(tensor%state, tensor%p, holds_tensor, handle)
    associate (state => tensor%state)
      call require(ferrule_tensor_describe(handle, state%array), caller)
      state%cuda_device = on_host
      if (state%array%device_type /= device_cpu) state%cuda_device = state%array%device_index
    end associate
  end subroutine take_handle

  !> A handle to the tensor's present values, on its device, until `give_back`.
  recursive integer(handle_kind) function lend(tensor, caller) result(handle)
    type(torch_tensor), intent(in), target :: tensor
    character(*), intent(in) :: caller
    integer(handle_kind) :: on_device

    call require_made(tensor, caller)
    associate (state => tensor%state)
      handle = state%handle
      if (handle == null_handle) then
        call require(ferrule_tensor_borrow(state%array, c_flag(.false.), handle), caller)
      end if
      if (state%cuda_device == on_host .or. state%array%device_type /= device_cpu) return
      on_device = null_handle
      call require(ferrule_tensor_clone(handle, device_name(state%cuda_device), on_device), caller)
    end associate
    call give_back(tensor, handle)
    handle = on_device
  end function lend

  recursive impure elemental subroutine give_back(tensor, handle)
    type(torch_tensor), intent(in) :: tensor
    integer(handle_kind), intent(inout) :: handle

    if (handle /= tensor%state%handle) call require(ferrule_tensor_release(handle), "ftorch")
  end subroutine give_back

  !> A lasting handle to the tensor's own memory. A graph that is written there also reaches `y`
  !> where `tensor` is the copy in `[y]`.
  recursive integer(handle_kind) function writable_handle(tensor, caller) result(handle)
    type(torch_tensor), intent(inout), target :: tensor
    character(*), intent(in) :: caller
    type(owner), pointer :: original

    call require_made(tensor, caller)
    if (tensor%state%handle == null_handle) then
      original => original_of(tensor%state)
      if (original%handle == null_handle) then
        call require(ferrule_tensor_borrow(original%array, 0_c_int32_t, original%handle), caller)
      end if
      tensor%state%handle = original%handle
    end if
    handle = tensor%state%handle
  end function writable_handle

  !> Lets go of the tensor. An array that it wraps stays.
  recursive impure elemental subroutine torch_tensor_delete(tensor)
    type(torch_tensor), intent(inout) :: tensor

    call empty(tensor%state, tensor%p, "torch_tensor_delete")
  end subroutine torch_tensor_delete

  !> Pure, so that it can size a declaration.
  recursive pure integer(c_int32_t) function torch_tensor_get_rank(self) result(rank)
    class(torch_tensor), intent(in) :: self

    if (.not. is_made(self)) error stop "torch_tensor_get_rank: "//not_made
    rank = self%state%array%rank
  end function torch_tensor_get_rank

  recursive function torch_tensor_get_shape(self) result(sizes)
    class(torch_tensor), intent(in) :: self
    integer(int64), allocatable :: sizes(:)

    call require_made(self, "torch_tensor_get_shape")
    sizes = self%state%array%shape(:self%state%array%rank)
  end function torch_tensor_get_shape

  !> In elements.
  recursive function torch_tensor_get_stride(self) result(strides)
    class(torch_tensor), intent(in) :: self
    integer(int64), allocatable :: strides(:)

    call require_made(self, "torch_tensor_get_stride")
    associate (array => self%state%array)
      strides = array%strides(:array%rank)/element_bytes(array%dtype)
    end associate
  end function torch_tensor_get_stride

  recursive integer(c_int) function torch_tensor_get_dtype(self) result(dtype)
    class(torch_tensor), intent(in) :: self

    call require_made(self, "torch_tensor_get_dtype")
    do dtype = torch_kUInt8, torch_kFloat64
      if (dtypes(dtype) == self%state%array%dtype) return
    end do
    call require(error_argument, "torch_tensor_get_dtype", &
      "The tensor is logical or complex, and FTorch has no constant for that.")
  end function torch_tensor_get_dtype

  recursive integer(c_int) function torch_tensor_get_device_type(self) result(device_type)
    class(torch_tensor), intent(in) :: self

    call require_made(self, "torch_tensor_get_device_type")
    device_type = merge(torch_kCPU, torch_kCUDA, self%state%cuda_device == on_host)
  end function torch_tensor_get_device_type

  !> -1 on the CPU.
  recursive integer(c_int) function torch_tensor_get_device_index(self) result(device_index)
    class(torch_tensor), intent(in) :: self

    call require_made(self, "torch_tensor_get_device_index")
    device_index = self%state%cuda_device
  end function torch_tensor_get_device_index

  !> Whether it was made with `requires_grad`, or computed from a tensor that was.
  recursive logical function torch_tensor_requires_grad(self) result(requires_grad)
    class(torch_tensor), intent(in) :: self
    character(*), parameter :: caller = "torch_tensor_requires_grad"
    integer(c_int32_t) :: flag

    call require_made(self, caller)
    flag = 0
    if (self%state%handle /= null_handle) then
      call require(ferrule_tensor_requires_grad(self%state%handle, flag), caller)
    end if
    requires_grad = flag /= 0
  end function torch_tensor_requires_grad

  !> Writes the values, the device, the dtype and the shape to standard output.
  recursive subroutine torch_tensor_print(self)
    class(torch_tensor), intent(in) :: self
    character(:), allocatable :: text
    integer(handle_kind) :: handle
    type(c_ptr) :: address
    integer(int64) :: length

    handle = lend(self, "torch_tensor_print")
    call require(ferrule_tensor_format(handle, address, length), "torch_tensor_print")
    call copy_text(address, length, text)
    call give_back(self, handle)
    write (output_unit, "(a)") text
  end subroutine torch_tensor_print

  !> Sets every element to zero, like an assignment.
  recursive subroutine torch_tensor_zero(tensor)
    class(torch_tensor), intent(inout), target :: tensor
    character(*), parameter :: caller = "torch_tensor_zero"
    integer(c_int8_t), target :: zero
    type(c_array) :: zeros
    integer(handle_kind) :: target, source

    target = writable_handle(tensor, caller)
    zero = 0
    zeros = tensor%state%array
    zeros%data = c_loc(zero)
    zeros%dtype = dtype_int8
    zeros%device_type = device_cpu
    zeros%strides = 0
    source = null_handle
    call require(ferrule_tensor_borrow(zeros, c_flag(.false.), source), caller)
    call require(ferrule_tensor_assign(target, source), caller)
    call require(ferrule_tensor_release(source), caller)
  end subroutine torch_tensor_zero

  !> Sets the gradient to zero, if there is one.
  recursive subroutine torch_tensor_zero_grad(tensor)
    class(torch_tensor), intent(in) :: tensor

    call require_made(tensor, "torch_tensor_zero_grad")
    if (tensor%state%handle == null_handle) return
    call require(ferrule_tensor_zero_gradient(tensor%state%handle), "torch_tensor_zero_grad")
  end subroutine torch_tensor_zero_grad

end module ferrule_ftorch_tensors
