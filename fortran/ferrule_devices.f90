!> The accelerators that this process can use.
module ferrule_devices
  use, intrinsic :: iso_c_binding, only: c_int32_t
  use ferrule_c, only: c_ipu_count, status_kind, status_ok
  use ferrule_errors, only: explain, report
  implicit none (type, external)
  private
  public :: ferrule_ipu_count

contains

  !> The number of IPUs: 0 without the Poplar SDK.
  integer function ferrule_ipu_count(stat, errmsg) result(count)
    integer, intent(out), optional :: stat
    character(:), allocatable, intent(inout), optional :: errmsg
    integer(status_kind) :: status
    integer(c_int32_t) :: found

    status = c_ipu_count(found)
    count = 0
    if (status == status_ok) count = found
    call report(status, stat)
    if (present(errmsg)) call explain(status, errmsg)
  end function ferrule_ipu_count

end module ferrule_devices
