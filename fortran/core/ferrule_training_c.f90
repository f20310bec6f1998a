!> What trainers and collectives use of the C interface, which ferrule.h documents.
module ferrule_training_c
  use, intrinsic :: iso_c_binding, only: c_char, c_double, c_int32_t, c_int64_t, c_ptr
  use ferrule_c, only: c_array
  implicit none (type, external)
  public
  private :: c_array, c_char, c_double, c_int32_t, c_int64_t, c_ptr

  type, bind(c) :: c_setting
    type(c_ptr) :: key
    real(c_double) :: number
    type(c_ptr) :: text
  end type c_setting

  interface
    integer(c_int32_t) function ferrule_array_all_reduce(array, operation, comm) bind(c)
      import
      type(c_array), intent(in), target :: array
      character(kind=c_char), intent(in) :: operation(*)
      integer(c_int32_t), value :: comm
    end function ferrule_array_all_reduce

    integer(c_int32_t) function ferrule_array_reduce(array, operation, root, comm) bind(c)
      import
      type(c_array), intent(in), target :: array
      character(kind=c_char), intent(in) :: operation(*)
      integer(c_int32_t), value :: root, comm
    end function ferrule_array_reduce

    integer(c_int32_t) function ferrule_array_broadcast(array, root, comm) bind(c)
      import
      type(c_array), intent(in), target :: array
      integer(c_int32_t), value :: root, comm
    end function ferrule_array_broadcast

    integer(c_int32_t) function ferrule_tensor_all_reduce(tensor, operation, comm) bind(c)
      import
      integer(c_int64_t), value :: tensor
      character(kind=c_char), intent(in) :: operation(*)
      integer(c_int32_t), value :: comm
    end function ferrule_tensor_all_reduce

    integer(c_int32_t) function ferrule_tensor_reduce(tensor, operation, root, comm) bind(c)
      import
      integer(c_int64_t), value :: tensor
      character(kind=c_char), intent(in) :: operation(*)
      integer(c_int32_t), value :: root, comm
    end function ferrule_tensor_reduce

    integer(c_int32_t) function ferrule_tensor_broadcast(tensor, root, comm) bind(c)
      import
      integer(c_int64_t), value :: tensor
      integer(c_int32_t), value :: root, comm
    end function ferrule_tensor_broadcast

    integer(c_int32_t) function ferrule_comm_agree(comm, status, message) bind(c)
      import
      integer(c_int32_t), value :: comm, status
      character(kind=c_char), intent(in) :: message(*)
    end function ferrule_comm_agree

    integer(c_int32_t) function ferrule_trainer_create(model, settings, count, &
        comm, trainer) bind(c)
      import
      integer(c_int64_t), value :: model
      type(c_setting), intent(in), target :: settings(*)
      integer(c_int32_t), value :: count
      type(c_ptr), value :: comm
      integer(c_int64_t), intent(inout) :: trainer
    end function ferrule_trainer_create

    integer(c_int32_t) function ferrule_trainer_step(trainer, inputs, input_count, targets, &
        target_count, loss) bind(c)
      import
      integer(c_int64_t), value :: trainer
      type(c_array), intent(in), target :: inputs(*), targets(*)
      integer(c_int32_t), value :: input_count, target_count
      real(c_double), intent(inout) :: loss
    end function ferrule_trainer_step

    integer(c_int32_t) function ferrule_trainer_step_masked(trainer, inputs, input_count, &
        targets, target_count, masks, loss) bind(c)
      import
      integer(c_int64_t), value :: trainer
      type(c_array), intent(in), target :: inputs(*), targets(*), masks(*)
      integer(c_int32_t), value :: input_count, target_count
      real(c_double), intent(inout) :: loss
    end function ferrule_trainer_step_masked

    integer(c_int32_t) function ferrule_trainer_backward(trainer, inputs, input_count, weights, &
        weight_count, gradients, gradient_count) bind(c)
      import
      integer(c_int64_t), value :: trainer
      type(c_array), intent(in), target :: inputs(*), weights(*), gradients(*)
      integer(c_int32_t), value :: input_count, weight_count, gradient_count
    end function ferrule_trainer_backward

    integer(c_int32_t) function ferrule_trainer_update(trainer) bind(c)
      import
      integer(c_int64_t), value :: trainer
    end function ferrule_trainer_update

    integer(c_int32_t) function ferrule_trainer_info(trainer, key, text, size) bind(c)
      import
      integer(c_int64_t), value :: trainer
      character(kind=c_char), intent(in) :: key(*)
      type(c_ptr), intent(inout) :: text
      integer(c_int64_t), intent(inout) :: size
    end function ferrule_trainer_info

    integer(c_int32_t) function ferrule_trainer_save(trainer, path) bind(c)
      import
      integer(c_int64_t), value :: trainer
      character(kind=c_char), intent(in) :: path(*)
    end function ferrule_trainer_save

    integer(c_int32_t) function ferrule_trainer_restore(trainer, path) bind(c)
      import
      integer(c_int64_t), value :: trainer
      character(kind=c_char), intent(in) :: path(*)
    end function ferrule_trainer_restore

    integer(c_int32_t) function ferrule_trainer_export(trainer, path) bind(c)
      import
      integer(c_int64_t), value :: trainer
      character(kind=c_char), intent(in) :: path(*)
    end function ferrule_trainer_export

    integer(c_int32_t) function ferrule_trainer_agree(trainer, status, message) bind(c)
      import
      integer(c_int64_t), value :: trainer
      integer(c_int32_t), value :: status
      character(kind=c_char), intent(in) :: message(*)
    end function ferrule_trainer_agree

    integer(c_int32_t) function ferrule_trainer_get(trainer, key, value) bind(c)
      import
      integer(c_int64_t), value :: trainer
      character(kind=c_char), intent(in) :: key(*)
      real(c_double), intent(inout) :: value
    end function ferrule_trainer_get

    integer(c_int32_t) function ferrule_trainer_set(trainer, key, value) bind(c)
      import
      integer(c_int64_t), value :: trainer
      character(kind=c_char), intent(in) :: key(*)
      real(c_double), value :: value
    end function ferrule_trainer_set

    integer(c_int32_t) function ferrule_trainer_release(trainer) bind(c)
      import
      integer(c_int64_t), intent(inout) :: trainer
    end function ferrule_trainer_release
  end interface

end module ferrule_training_c
