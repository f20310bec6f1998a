#include "../include/macros.inc"
!> The trainer type. docs/trainer.md is its manual.
module ferrule_trainers
  use, intrinsic :: iso_c_binding, only: c_int32_t, c_loc, c_null_ptr, c_ptr
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64
  use ferrule_arrays, only: explain_arrays, ferrule_view, unpack_views
  use ferrule_c, only: c_array, error_argument, handle_kind, null_handle, status_kind, status_ok
  use ferrule_errors, only: explain, report
  use ferrule_models, only: ferrule_model
  use ferrule_settings, only: setting_list
  use ferrule_strings, only: c_string, copy_text
  use ferrule_training_c, only: c_setting, ferrule_trainer_agree, ferrule_trainer_create, &
    ferrule_trainer_export, ferrule_trainer_get, ferrule_trainer_release, ferrule_trainer_restore, &
    ferrule_trainer_save, ferrule_trainer_set, ferrule_trainer_step_masked, &
    ferrule_trainer_backward, ferrule_trainer_info, ferrule_trainer_step, ferrule_trainer_update
  implicit none (type, external)
  private
  public :: ferrule_trainer, step_on_arrays, backward_on_arrays

  !> A handle to a trainer. Copies share the trainer, so there is no finaliser: release one.
  type :: ferrule_trainer
    integer(handle_kind) :: handle = null_handle  !! The C interface's ferrule_trainer.
  contains
    procedure :: create, release, save, restore, export, get, set, update, engine, reason
    generic :: step => step_views, ferrule_step_real32real32, ferrule_step_real32real64, &
      ferrule_step_real64real32, ferrule_step_real64real64
    procedure, private :: step_views, ferrule_step_real32real32, ferrule_step_real32real64, &
      ferrule_step_real64real32, ferrule_step_real64real64
    generic :: backward => backward_views, ferrule_backward_real32real32, &
      ferrule_backward_real32real64, ferrule_backward_real64real32, ferrule_backward_real64real64
    procedure, private :: backward_views, ferrule_backward_real32real32, &
      ferrule_backward_real32real64, ferrule_backward_real64real32, ferrule_backward_real64real64
  end type ferrule_trainer

  interface
#define INTERFACE_ONLY
#define TEMPLATE "../ferrule/trainer_arrays.inc"
#include "../include/each_real_pair.inc"
  end interface

contains

  !> Starts to train `net`. A trainer that is already here is released, but only on success.
  recursive subroutine create(self, net, optimizer, loss, learning_rate, comm, &
      weight_decay, momentum, dampening, nesterov, beta1, beta2, eps, amsgrad, alpha, centered, &
      schedule, warmup_steps, step_size, milestones, gamma, total_steps, final_learning_rate, &
      accumulate, clip_norm, clip_value, reduction, loss_weights, delta, label_smoothing, &
      parameters, seed, batching, stat, errmsg)
    class(ferrule_trainer), intent(inout) :: self
    class(ferrule_model), intent(in) :: net
    character(*), intent(in), optional :: optimizer, loss, schedule, reduction, parameters, batching
    real(real64), intent(in), optional :: learning_rate, weight_decay, momentum, dampening, beta1, &
      beta2, eps, alpha, gamma, final_learning_rate, clip_norm, clip_value, loss_weights(:), &
      delta, label_smoothing
    integer, intent(in), optional :: comm  !! With mpi_f08, pass comm%mpi_val.
    logical, intent(in), optional :: nesterov, amsgrad, centered
    integer, intent(in), optional :: warmup_steps, step_size, milestones(:), total_steps, &
      accumulate, seed
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    type(setting_list), target :: list
    type(c_setting), allocatable, target :: settings(:)
    integer(c_int32_t), target :: c_comm
    type(c_ptr) :: comm_address
    integer(status_kind) :: status

    call list%add_text("optimizer", optimizer)
    call list%add_text("loss", loss)
    call list%add_text("schedule", schedule)
    call list%add_text("reduction", reduction)
    call list%add_text("parameters", parameters)
    call list%add_text("batching", batching)
    call list%add_real("learning_rate", learning_rate)
    call list%add_real("weight_decay", weight_decay)
    call list%add_real("momentum", momentum)
    call list%add_real("dampening", dampening)
    call list%add_real("beta1", beta1)
    call list%add_real("beta2", beta2)
    call list%add_real("eps", eps)
    call list%add_real("alpha", alpha)
    call list%add_real("gamma", gamma)
    call list%add_real("final_learning_rate", final_learning_rate)
    call list%add_real("clip_norm", clip_norm)
    call list%add_real("clip_value", clip_value)
    call list%add_real("delta", delta)
    call list%add_real("label_smoothing", label_smoothing)
    call list%add_flag("nesterov", nesterov)
    call list%add_flag("amsgrad", amsgrad)
    call list%add_flag("centered", centered)
    call list%add_integer("warmup_steps", warmup_steps)
    call list%add_integer("step_size", step_size)
    call list%add_integer("total_steps", total_steps)
    call list%add_integer("accumulate", accumulate)
    call list%add_integer("seed", seed)
    if (present(loss_weights)) call list%add_list("loss_weights", loss_weights)
    if (present(milestones)) call list%add_list("milestones", real(milestones, real64))
    call list%describe(settings)
    comm_address = c_null_ptr
    if (present(comm)) then
      c_comm = int(comm, c_int32_t)
      comm_address = c_loc(c_comm)
    end if
    status = ferrule_trainer_create(net%handle, settings, size(settings, kind=c_int32_t), &
      comm_address, self%handle)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine create

  !> Releases the trainer, for all copies of this handle. The model keeps its new weights.
  recursive subroutine release(self, stat, errmsg)
    class(ferrule_trainer), intent(inout) :: self
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_trainer_release(self%handle)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine release

  !> One step with any number of inputs and targets.
  recursive subroutine step_views(self, inputs, targets, loss, stat, errmsg, mask)
    class(ferrule_trainer), intent(in) :: self
    type(ferrule_view), intent(in), target :: inputs(:), targets(:)
    real(real64), intent(inout), optional :: loss  !! Of the batch, before the step.
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    type(ferrule_view), intent(in), target, optional :: mask(:)  !! One for each target.
    type(c_array) :: c_inputs(size(inputs)), c_targets(size(targets)), c_masks(size(targets))
    integer(status_kind) :: status
    integer :: mask_count
    character(:), allocatable :: message

    status = status_ok
    mask_count = 0
    call unpack_views(inputs, "input", c_inputs, status, message)
    call unpack_views(targets, "target", c_targets, status, message)
    if (present(mask)) then
      if (size(mask) == size(targets)) then
        mask_count = size(mask)
        call unpack_views(mask, "mask", c_masks, status, message)
      else
        status = error_argument
        message = "The masks do not match the targets. Pass one for each."
      end if
    end if
    call take_step(self, c_inputs, c_targets, c_masks(:mask_count), loss, status, message)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine step_views

  !> The body of `step` for one input, one target and perhaps its mask.
  recursive subroutine step_on_arrays(self, arrays, loss, status)
    class(ferrule_trainer), intent(in) :: self
    type(c_array), intent(in), contiguous, target :: arrays(:)
    real(real64), intent(inout), optional :: loss
    integer(status_kind), intent(out) :: status
    character(*), parameter :: names(3) = [character(5) :: "x", "truth", "mask"]
    character(:), allocatable :: message

    status = status_ok
    call explain_arrays(arrays, names(:size(arrays)), status, message)
    call take_step(self, arrays(1:1), arrays(2:2), arrays(3:), loss, status, message)
  end subroutine step_on_arrays

  !> If `status` and `message` hold a failure, the other ranks are told of it instead.
  recursive subroutine take_step(self, inputs, targets, masks, loss, status, message)
    class(ferrule_trainer), intent(in) :: self
    type(c_array), intent(in), contiguous, target :: inputs(:), targets(:), masks(:)
    real(real64), intent(inout), optional :: loss
    integer(status_kind), intent(inout) :: status
    character(:), allocatable, intent(in) :: message
    real(real64) :: found

    if (status /= status_ok) then
      status = ferrule_trainer_agree(self%handle, status, c_string(message))
      return
    end if
    found = 0
    if (size(masks) > 0) then
      status = ferrule_trainer_step_masked(self%handle, inputs, size(inputs, kind=c_int32_t), &
        targets, size(targets, kind=c_int32_t), masks, found)
    else
      status = ferrule_trainer_step(self%handle, inputs, size(inputs, kind=c_int32_t), targets, &
        size(targets, kind=c_int32_t), found)
    end if
    if (present(loss) .and. status == status_ok) loss = found
  end subroutine take_step

  !> As `gradient` of the model, and adds the derivative by the parameters to the trainer's own.
  recursive subroutine backward_views(self, inputs, weights, gradients, stat, errmsg)
    class(ferrule_trainer), intent(in) :: self
    type(ferrule_view), intent(in), target :: inputs(:), weights(:), gradients(:)
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    type(c_array) :: c_inputs(size(inputs)), c_weights(size(weights)), c_gradients(size(gradients))
    integer(status_kind) :: status
    character(:), allocatable :: message

    status = status_ok
    call unpack_views(inputs, "input", c_inputs, status, message)
    call unpack_views(weights, "weight", c_weights, status, message)
    call unpack_views(gradients, "gradient", c_gradients, status, message)
    if (status == status_ok) status = ferrule_trainer_backward(self%handle, c_inputs, &
      size(inputs, kind=c_int32_t), c_weights, size(weights, kind=c_int32_t), c_gradients, &
      size(gradients, kind=c_int32_t))
    call report(status, stat, message)
    if (present(errmsg)) call explain(status, errmsg, message)
  end subroutine backward_views

  !> The body of `backward` for one input, its weights and its gradient.
  recursive subroutine backward_on_arrays(self, arrays, status, message)
    class(ferrule_trainer), intent(in) :: self
    type(c_array), intent(in), target :: arrays(3)
    integer(status_kind), intent(out) :: status
    character(:), allocatable, intent(inout) :: message
    integer(c_int32_t), parameter :: one = 1

    status = status_ok
    call explain_arrays(arrays, [character(8) :: "x", "weights", "gradient"], status, message)
    if (status == status_ok) status = ferrule_trainer_backward(self%handle, arrays(1), one, &
      arrays(2), one, arrays(3), one)
  end subroutine backward_on_arrays

  !> Sums the trainer's gradient over the ranks, clips it and applies it.
  recursive subroutine update(self, stat, errmsg)
    class(ferrule_trainer), intent(in) :: self
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_trainer_update(self%handle)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine update

  !> The engine that ran last, or that will run first.
  recursive function engine(self) result(text)
    class(ferrule_trainer), intent(in) :: self
    character(:), allocatable :: text

    call info(self, "engine", text)
  end function engine

  !> Why that is not the native engine; empty if it is.
  recursive function reason(self) result(text)
    class(ferrule_trainer), intent(in) :: self
    character(:), allocatable :: text

    call info(self, "reason", text)
  end function reason

  recursive subroutine info(self, key, text)
    class(ferrule_trainer), intent(in) :: self
    character(*), intent(in) :: key
    character(:), allocatable, intent(inout) :: text
    integer(status_kind) :: status
    type(c_ptr) :: address
    integer(int64) :: length

    status = ferrule_trainer_info(self%handle, c_string(key), address, length)
    if (status == status_ok) call copy_text(address, length, text)
    call report(status)
  end subroutine info

  !> Writes a checkpoint, whole or not at all.
  recursive subroutine save(self, path, stat, errmsg)
    class(ferrule_trainer), intent(in) :: self
    character(*), intent(in) :: path
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_trainer_save(self%handle, c_string(path))
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine save

  !> Continues from a checkpoint.
  recursive subroutine restore(self, path, stat, errmsg)
    class(ferrule_trainer), intent(in) :: self
    character(*), intent(in) :: path
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_trainer_restore(self%handle, c_string(path))
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine restore

  !> Writes the trained model: as a bundle, a .pt2 or TorchScript, by the end of `path`.
  recursive subroutine export(self, path, stat, errmsg)
    class(ferrule_trainer), intent(in) :: self
    character(*), intent(in) :: path
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_trainer_export(self%handle, c_string(path))
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine export

  !> A fact by `key`: "steps", "updates", "learning_rate" or "joins_batches".
  recursive subroutine get(self, key, value, stat, errmsg)
    class(ferrule_trainer), intent(in) :: self
    character(*), intent(in) :: key
    real(real64), intent(inout) :: value
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_trainer_get(self%handle, c_string(key), value)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine get

  !> Changes a setting such as "learning_rate" during the run.
  recursive subroutine set(self, key, value, stat, errmsg)
    class(ferrule_trainer), intent(in) :: self
    character(*), intent(in) :: key
    real(real64), intent(in) :: value
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_trainer_set(self%handle, c_string(key), value)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine set

end module ferrule_trainers
