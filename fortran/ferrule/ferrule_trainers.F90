#include "../include/macros.inc"
!> The trainer type. docs/training.md is its manual.
module ferrule_trainers
  use, intrinsic :: iso_c_binding, only: c_int32_t, c_loc, c_null_ptr, c_ptr
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use ferrule_arrays, only: explain_arrays, ferrule_view, unpack_views
  use ferrule_c, only: c_array, handle_kind, null_handle, status_kind, status_ok
  use ferrule_errors, only: explain, report
  use ferrule_models, only: ferrule_model
  use ferrule_settings, only: setting_list
  use ferrule_strings, only: c_string
  use ferrule_training_c, only: c_setting, ferrule_trainer_agree, ferrule_trainer_create, &
    ferrule_trainer_export, ferrule_trainer_get, ferrule_trainer_release, ferrule_trainer_restore, &
    ferrule_trainer_save, ferrule_trainer_set, ferrule_trainer_step
  implicit none (type, external)
  private
  public :: ferrule_trainer, step_on_pair

  !> A handle to a trainer. Copies share the trainer, so there is no finaliser: release one.
  type :: ferrule_trainer
    integer(handle_kind) :: handle = null_handle  !! The C interface's ferrule_trainer.
  contains
    procedure :: create, release, save, restore, export, get, set
    generic :: step => step_views, ferrule_step_real32real32, ferrule_step_real32real64, &
      ferrule_step_real64real32, ferrule_step_real64real64
    procedure, private :: step_views, ferrule_step_real32real32, ferrule_step_real32real64, &
      ferrule_step_real64real32, ferrule_step_real64real64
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
  recursive subroutine step_views(self, inputs, targets, loss, stat, errmsg)
    class(ferrule_trainer), intent(in) :: self
    type(ferrule_view), intent(in), target :: inputs(:), targets(:)
    real(real64), intent(inout), optional :: loss  !! Of the batch, before the step.
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    type(c_array) :: c_inputs(size(inputs)), c_targets(size(targets))
    integer(status_kind) :: status
    character(:), allocatable :: message

    status = status_ok
    call unpack_views(inputs, "input", c_inputs, status, message)
    call unpack_views(targets, "target", c_targets, status, message)
    call take_step(self, c_inputs, c_targets, loss, status, message)
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine step_views

  !> The body of `step` for one input and one target.
  recursive subroutine step_on_pair(self, pair, loss, status)
    class(ferrule_trainer), intent(in) :: self
    type(c_array), intent(in), target :: pair(2)
    real(real64), intent(inout), optional :: loss
    integer(status_kind), intent(out) :: status
    character(:), allocatable :: message

    status = status_ok
    call explain_arrays(pair, [character(5) :: "x", "truth"], status, message)
    call take_step(self, pair(1:1), pair(2:2), loss, status, message)
  end subroutine step_on_pair

  !> If `status` and `message` hold a failure, the other ranks are told of it instead.
  recursive subroutine take_step(self, inputs, targets, loss, status, message)
    class(ferrule_trainer), intent(in) :: self
    type(c_array), intent(in), contiguous, target :: inputs(:), targets(:)
    real(real64), intent(inout), optional :: loss
    integer(status_kind), intent(inout) :: status
    character(:), allocatable, intent(in) :: message
    real(real64) :: found

    if (status /= status_ok) then
      status = ferrule_trainer_agree(self%handle, status, c_string(message))
      return
    end if
    found = 0
    status = ferrule_trainer_step(self%handle, inputs, size(inputs, kind=c_int32_t), targets, &
      size(targets, kind=c_int32_t), found)
    if (present(loss) .and. status == status_ok) loss = found
  end subroutine take_step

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

  !> Writes the trained model: as PopEF if `path` ends in ".fpef", else as TorchScript.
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
