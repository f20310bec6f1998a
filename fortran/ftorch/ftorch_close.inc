! allclose for real(DTYPE) and rank NDIMS: the names for its generic interfaces, or the procedure.
#if NDIMS <= 5
#ifdef INTERFACE_ONLY
interface allclose
  module procedure JOIN3(close_,DTYPE,NDIMS)
end interface
interface assert_allclose
  module procedure JOIN3(close_,DTYPE,NDIMS)
end interface
#else
recursive logical function JOIN3(close_,DTYPE,NDIMS)(got, expect, test_name, rtol, print_result) &
    result(passed)
  real(DTYPE), intent(in), contiguous :: got(COLONS), expect(COLONS)
  character(*), intent(in) :: test_name
  real(DTYPE), intent(in), optional :: rtol
  logical, intent(in), optional :: print_result

  passed = all(shape(got) == shape(expect))
  if (passed) passed = JOIN(agree_,DTYPE)(size(got), got, expect, rtol)
  call announce(passed, test_name, print_result)
end function
#endif
#endif
