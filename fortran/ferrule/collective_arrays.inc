! The collectives for one element type: their interfaces, or their bodies.

#ifdef INTERFACE_ONLY
interface ferrule_all_reduce
#endif
!> Replaces each rank's values by the "sum", "prod", "min" or "max" over all ranks.
recursive subroutine JOIN(ferrule_all_reduce_,DTYPE)(a, operation, comm, stat, errmsg)
#include "../ferrule/collective_arguments.inc"
  character(*), intent(in) :: operation
  integer, intent(in) :: comm
#ifndef INTERFACE_ONLY
  call DESCRIBE(a, JOIN(dtype_,DTYPE), array(1))
  call admit(array, comm, status)
  if (status == status_ok) then
    status = ferrule_array_all_reduce(array(1), c_string(operation), int(comm, c_int32_t))
  end if
  call report(status, stat)
  if (present(errmsg)) call explain(status, errmsg)
#endif
end subroutine
#ifdef INTERFACE_ONLY
end interface
#endif

#ifdef INTERFACE_ONLY
interface ferrule_reduce
#endif
!> The same on rank `root` only. The others keep their values.
recursive subroutine JOIN(ferrule_reduce_,DTYPE)(a, operation, root, comm, stat, errmsg)
#include "../ferrule/collective_arguments.inc"
  character(*), intent(in) :: operation
  integer, intent(in) :: root, comm
#ifndef INTERFACE_ONLY
  call DESCRIBE(a, JOIN(dtype_,DTYPE), array(1))
  call admit(array, comm, status)
  if (status == status_ok) then
    status = ferrule_array_reduce(array(1), c_string(operation), int(root, c_int32_t), &
      int(comm, c_int32_t))
  end if
  call report(status, stat)
  if (present(errmsg)) call explain(status, errmsg)
#endif
end subroutine
#ifdef INTERFACE_ONLY
end interface
#endif

#ifdef INTERFACE_ONLY
interface ferrule_broadcast
#endif
!> Replaces each rank's values by those of rank `root`.
recursive subroutine JOIN(ferrule_broadcast_,DTYPE)(a, root, comm, stat, errmsg)
#include "../ferrule/collective_arguments.inc"
  integer, intent(in) :: root, comm
#ifndef INTERFACE_ONLY
  call DESCRIBE(a, JOIN(dtype_,DTYPE), array(1))
  call admit(array, comm, status)
  if (status == status_ok) then
    status = ferrule_array_broadcast(array(1), int(root, c_int32_t), int(comm, c_int32_t))
  end if
  call report(status, stat)
  if (present(errmsg)) call explain(status, errmsg)
#endif
end subroutine
#ifdef INTERFACE_ONLY
end interface
#endif
