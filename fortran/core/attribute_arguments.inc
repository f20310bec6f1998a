! The arguments that every form of read_attribute has.
    integer(handle_kind), intent(in) :: model
    character(*), intent(in) :: key
    integer(status_kind), intent(out) :: status
    character(:), allocatable, intent(out) :: message
