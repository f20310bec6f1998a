! The constructor of a view for one element type: its interface, or the body behind it.
recursive function JOIN(ferrule_view_,DTYPE)(array, key, cuda_device) result(view) bind(c)
#ifdef INTERFACE_ONLY
  import
  ELEMENT, pointer, intent(in) :: array(..)
  character(*, c_char), intent(in), optional :: key
  integer(default_integer), intent(in), optional :: cuda_device
  type(view_type) :: view  ! flang cannot find the type by the name that the generic shares.
#else
  type(descriptor), intent(in), target :: array
  type(descriptor), intent(in), optional, target :: key
  integer(default_integer), intent(in), optional :: cuda_device
  type(view_contents) :: view  ! The same bytes, without the cost of default values.

  call fill_view(array, JOIN(dtype_,DTYPE), view)
  if (present(key)) call name_from_descriptor(key, view)
  if (present(cuda_device)) call place_view(cuda_device, view)
#endif
end function
