! torch_model_get_attr for one kind of number.
recursive subroutine SPECIFIC(model, key, dest)
  type(torch_model_type), intent(in) :: model
  character(*), intent(in) :: key
  NUMBER_TYPE, intent(out) :: dest
  integer(status_kind) :: status
  character(:), allocatable :: message

  call read_attribute(model%handle, key, dest, status, message)
  call require(status, "torch_model_get_attr", message)
end subroutine
#undef SPECIFIC
#undef NUMBER_TYPE
