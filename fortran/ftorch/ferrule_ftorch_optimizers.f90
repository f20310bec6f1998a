!> The optimisers of `ftorch`. An argument that is absent has torch's default, as in FTorch.
module ferrule_ftorch_optimizers
  use, intrinsic :: iso_c_binding, only: c_int32_t, c_null_ptr, c_ptr
  use, intrinsic :: iso_fortran_env, only: real64
  use ferrule_autograd_c, only: ferrule_optimizer_create, ferrule_optimizer_step, &
    ferrule_optimizer_zero_gradients
  use ferrule_c, only: handle_kind, null_handle
  use ferrule_errors, only: require
  use ferrule_ftorch_owners, only: empty, handle_of, holds_optimizer, owner, renew
  use ferrule_ftorch_tensors, only: give_back, lend, require_made, torch_tensor
  use ferrule_settings, only: setting_list
  use ferrule_training_c, only: c_setting
  implicit none (type, external)
  private
  public :: torch_optim, torch_optim_SGD, torch_optim_Adam, torch_optim_AdamW, &
    torch_optim_zero_grad, torch_optim_step, torch_optim_delete

  type :: torch_optim
    type(c_ptr) :: p = c_null_ptr  !! Not null while it is live, and no address of torch's.
    type(owner), allocatable, private :: state
  contains
    procedure :: step => torch_optim_step
    procedure :: zero_grad => torch_optim_zero_grad
  end type torch_optim

contains

  recursive subroutine torch_optim_SGD(optim, parameters, learning_rate, momentum, weight_decay, &
      dampening, nesterov)
    type(torch_optim), intent(inout) :: optim
    type(torch_tensor), intent(in), target :: parameters(:)
    real(real64), intent(in), optional :: learning_rate, momentum, weight_decay, dampening
    logical, intent(in), optional :: nesterov
    type(setting_list), target :: list

    call list%add_text("optimizer", "sgd")
    call list%add_real("learning_rate", learning_rate)
    call list%add_real("momentum", momentum)
    call list%add_real("weight_decay", weight_decay)
    call list%add_real("dampening", dampening)
    call list%add_flag("nesterov", nesterov)
    call create(optim, parameters, list, "torch_optim_SGD")
  end subroutine torch_optim_SGD

  recursive subroutine torch_optim_Adam(optim, parameters, learning_rate, beta_1, beta_2, eps, &
      weight_decay, amsgrad)
    type(torch_optim), intent(inout) :: optim
    type(torch_tensor), intent(in), target :: parameters(:)
    real(real64), intent(in), optional :: learning_rate, beta_1, beta_2, eps, weight_decay
    logical, intent(in), optional :: amsgrad

    call create_adam("adam", optim, parameters, learning_rate, beta_1, beta_2, eps, weight_decay, &
      amsgrad, "torch_optim_Adam")
  end subroutine torch_optim_Adam

  recursive subroutine torch_optim_AdamW(optim, parameters, learning_rate, beta_1, beta_2, eps, &
      weight_decay, amsgrad)
    type(torch_optim), intent(inout) :: optim
    type(torch_tensor), intent(in), target :: parameters(:)
    real(real64), intent(in), optional :: learning_rate, beta_1, beta_2, eps, weight_decay
    logical, intent(in), optional :: amsgrad

    call create_adam("adamw", optim, parameters, learning_rate, beta_1, beta_2, eps, weight_decay, &
      amsgrad, "torch_optim_AdamW")
  end subroutine torch_optim_AdamW

  recursive subroutine create_adam(name, optim, parameters, learning_rate, beta_1, beta_2, eps, &
      weight_decay, amsgrad, caller)
    character(*), intent(in) :: name, caller
    type(torch_optim), intent(inout) :: optim
    type(torch_tensor), intent(in), target :: parameters(:)
    real(real64), intent(in), optional :: learning_rate, beta_1, beta_2, eps, weight_decay
    logical, intent(in), optional :: amsgrad
    type(setting_list), target :: list

    call list%add_text("optimizer", name)
    call list%add_real("learning_rate", learning_rate)
    call list%add_real("beta1", beta_1)
    call list%add_real("beta2", beta_2)
    call list%add_real("eps", eps)
    call list%add_real("weight_decay", weight_decay)
    call list%add_flag("amsgrad", amsgrad)
    call create(optim, parameters, list, caller)
  end subroutine create_adam

  recursive subroutine create(optim, parameters, list, caller)
    type(torch_optim), intent(inout) :: optim
    type(torch_tensor), intent(in), target :: parameters(:)
    type(setting_list), intent(in), target :: list
    character(*), intent(in) :: caller
    type(c_setting), allocatable :: settings(:)
    integer(handle_kind) :: handles(size(parameters)), handle
    integer :: i

    do i = 1, size(parameters)
      call require_made(parameters(i), caller)
      handles(i) = parameters(i)%state%handle
      if (handles(i) == null_handle) handles(i) = lend(parameters(i), caller)
    end do
    call list%describe(settings)
    handle = null_handle
    call require(ferrule_optimizer_create(handles, size(handles, kind=c_int32_t), settings, &
      size(settings, kind=c_int32_t), handle), caller)
    call give_back(parameters, handles)
    call renew(optim%state, optim%p, holds_optimizer, handle)
  end subroutine create

  !> Updates the parameters in place. A model that they belong to sees that in its next call.
  recursive subroutine torch_optim_step(optim)
    class(torch_optim), intent(in) :: optim

    call require(ferrule_optimizer_step(handle_of(optim%state)), "torch_optim_step")
  end subroutine torch_optim_step

  recursive subroutine torch_optim_zero_grad(optim)
    class(torch_optim), intent(in) :: optim

    call require(ferrule_optimizer_zero_gradients(handle_of(optim%state)), "torch_optim_zero_grad")
  end subroutine torch_optim_zero_grad

  recursive subroutine torch_optim_delete(optim)
    type(torch_optim), intent(inout) :: optim

    call empty(optim%state, optim%p, "torch_optim_delete")
  end subroutine torch_optim_delete

end module ferrule_ftorch_optimizers
