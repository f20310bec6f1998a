!> The dicts of torch_api.
module ferrule_torch_dicts
  use ferrule_c, only: c_flag, ferrule_dict_clone, ferrule_dict_create, ferrule_dict_get, &
    ferrule_dict_insert, ferrule_dict_release, ferrule_tensor_to_host, handle_kind, null_handle
  use ferrule_errors, only: require
  use ferrule_strings, only: c_string
  use ferrule_torch_tensors, only: torch_tensor_type
  implicit none (type, external)
  private
  public :: torch_dict_type, torch_dict_create, torch_dict_clone, torch_dict_insert, &
    torch_dict_get, torch_dict_release

  type :: torch_dict_type
    integer(handle_kind) :: handle = null_handle
  end type torch_dict_type

contains

  recursive subroutine torch_dict_create(dict)
    type(torch_dict_type), intent(inout) :: dict

    call require(ferrule_dict_create(dict%handle), "torch_dict_create")
  end subroutine torch_dict_create

  !> A new dict that shares the tensors of `source`.
  recursive subroutine torch_dict_clone(source, target)
    type(torch_dict_type), intent(in) :: source
    type(torch_dict_type), intent(inout) :: target

    call require(ferrule_dict_clone(source%handle, target%handle), "torch_dict_clone")
  end subroutine torch_dict_clone

  !> The dict keeps its own reference. A key that is already there keeps its first value.
  recursive subroutine torch_dict_insert(dict, key, tensor)
    type(torch_dict_type), intent(inout) :: dict
    character(*), intent(in) :: key
    type(torch_tensor_type), intent(in) :: tensor

    call require(ferrule_dict_insert(dict%handle, c_string(key), tensor%handle, c_flag(.false.)), &
      "torch_dict_insert")
  end subroutine torch_dict_insert

  !> A new handle, contiguous and on the host, which stays in the graph and outlives the dict.
  recursive subroutine torch_dict_get(dict, key, tensor)
    type(torch_dict_type), intent(in) :: dict
    character(*), intent(in) :: key
    type(torch_tensor_type), intent(inout) :: tensor

    call require(ferrule_dict_get(dict%handle, c_string(key), tensor%handle), "torch_dict_get")
    call require(ferrule_tensor_to_host((tensor%handle), tensor%handle), "torch_dict_get")
  end subroutine torch_dict_get

  recursive subroutine torch_dict_release(dict)
    type(torch_dict_type), intent(inout) :: dict

    call require(ferrule_dict_release(dict%handle), "torch_dict_release")
  end subroutine torch_dict_release

end module ferrule_torch_dicts
