#include "../include/macros.inc"
!> Collectives on the host's MPI communicator, in place. docs/mpi.md is their manual.
module ferrule_collectives
  use, intrinsic :: iso_c_binding, only: c_bool, c_double, c_float, c_int8_t, c_int16_t, &
    c_int32_t, c_int64_t
  use ferrule_arrays, only: explain_arrays
  use ferrule_c, only: c_array, status_kind, status_ok
  use ferrule_errors, only: explain, report
  use ferrule_strings, only: c_string
  use ferrule_tensor_type, only: torch_tensor_type
  use ferrule_training_c, only: ferrule_comm_agree, ferrule_tensor_all_reduce, &
    ferrule_tensor_broadcast, ferrule_tensor_reduce
  implicit none (type, external)
  private
  public :: ferrule_all_reduce, ferrule_reduce, ferrule_broadcast, admit

  interface ferrule_all_reduce
    module procedure all_reduce_tensor
  end interface ferrule_all_reduce

  interface ferrule_reduce
    module procedure reduce_tensor
  end interface ferrule_reduce

  interface ferrule_broadcast
    module procedure broadcast_tensor
  end interface ferrule_broadcast

#define INTERFACE_ONLY
#define TEMPLATE "../ferrule/collective_arrays.inc"
#include "../include/each_element.inc"

contains

  !> Refuses, on all ranks, an array that could not be described.
  recursive subroutine admit(array, comm, status)
    type(c_array), intent(in), target :: array(1)
    integer, intent(in) :: comm
    integer(status_kind), intent(out) :: status
    character(:), allocatable :: message

    status = status_ok
    call explain_arrays(array, ["the array"], status, message)
    if (status == status_ok) return
    status = ferrule_comm_agree(int(comm, c_int32_t), status, c_string(message))
  end subroutine admit

  recursive subroutine all_reduce_tensor(a, operation, comm, stat, errmsg)
    type(torch_tensor_type), intent(in) :: a
    character(*), intent(in) :: operation
    integer, intent(in) :: comm
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_tensor_all_reduce(a%handle, c_string(operation), int(comm, c_int32_t))
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine all_reduce_tensor

  recursive subroutine reduce_tensor(a, operation, root, comm, stat, errmsg)
    type(torch_tensor_type), intent(in) :: a
    character(*), intent(in) :: operation
    integer, intent(in) :: root, comm
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_tensor_reduce(a%handle, c_string(operation), int(root, c_int32_t), &
      int(comm, c_int32_t))
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine reduce_tensor

  recursive subroutine broadcast_tensor(a, root, comm, stat, errmsg)
    type(torch_tensor_type), intent(in) :: a
    integer, intent(in) :: root, comm
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status

    status = ferrule_tensor_broadcast(a%handle, int(root, c_int32_t), int(comm, c_int32_t))
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end subroutine broadcast_tensor

end module ferrule_collectives
