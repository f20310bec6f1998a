! The constructor of a view for one element type: its interface, or the body behind it.
function JOIN(ferrule_view_,DTYPE)(array, key) result(view) bind(c)
#ifdef INTERFACE_ONLY
  import
  ELEMENT, pointer, intent(in) :: array(..)
  character(*, c_char), intent(in), optional :: key
  type(view_type) :: view  ! flang cannot find the type by the name that the generic shares.
#else
  type(descriptor), intent(in), target :: array
  type(descriptor), intent(in), optional, target :: key
  type(view_contents) :: view  ! The same bytes, without the cost of default values.

  call fill_view(array, JOIN(dtype_,DTYPE), view)
  if (present(key)) call name_view(key, view)
#endif
end function
