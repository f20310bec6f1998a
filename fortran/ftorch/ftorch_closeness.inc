! The comparisons of ftorch_test_utils for real(DTYPE): their generic names, or the procedures.
#define TEMPLATE "../ftorch/ftorch_close.inc"
#include "../include/each_rank.inc"
#undef TEMPLATE
#ifdef INTERFACE_ONLY
interface isclose
  module procedure JOIN(is_close_,DTYPE)
end interface
interface assert_isclose
  module procedure JOIN(is_close_,DTYPE)
end interface
#else
recursive logical function JOIN(is_close_,DTYPE)(got, expect, test_name, rtol, &
    print_result) result(passed)
  real(DTYPE), intent(in) :: got, expect
  character(*), intent(in) :: test_name
  real(DTYPE), intent(in), optional :: rtol
  logical, intent(in), optional :: print_result

  passed = allclose([got], [expect], test_name, rtol, print_result)
end function

recursive pure logical function JOIN(agree_,DTYPE)(count, got, expect, rtol) result(agree)
  integer, intent(in) :: count
  real(DTYPE), intent(in) :: got(count), expect(count)
  real(DTYPE), intent(in), optional :: rtol
  real(DTYPE) :: tolerance

  tolerance = real(default_tolerance, DTYPE)
  if (present(rtol)) tolerance = rtol
  agree = all(abs(got - expect) <= tolerance*abs(expect))
end function
#endif
