! SPECIFIC is the form of `attribute` for a value declared as DECLARATION.
recursive subroutine SPECIFIC(self, key, value, stat, errmsg)
  class(ferrule_model), intent(in) :: self
  character(*), intent(in) :: key
  DECLARATION, intent(inout) :: value
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout), optional :: errmsg
  integer(status_kind) :: status
  character(:), allocatable :: message

  call read_attribute(self%handle, key, value, status, message)
  call report(status, stat, message)
  if (present(errmsg)) call explain(status, errmsg, message)
end subroutine
#undef SPECIFIC
#undef DECLARATION
