#include "../include/macros.inc"
!> The comparisons that programs written after FTorch's examples check their results with. Each
!> takes (got, expect, test_name, [rtol], [print_result]), and is true if the values agree.
module ftorch_test_utils
  use, intrinsic :: iso_fortran_env, only: output_unit, real32, real64
  implicit none (type, external)
  private
  public :: allclose, isclose, assert_allclose, assert_isclose

  real(real64), parameter :: default_tolerance = 1e-5_real64

#define INTERFACE_ONLY
#define DTYPE real32
#include "../ftorch/ftorch_closeness.inc"
#undef DTYPE
#define DTYPE real64
#include "../ftorch/ftorch_closeness.inc"
#undef INTERFACE_ONLY

contains

#include "../ftorch/ftorch_closeness.inc"
#undef DTYPE
#define DTYPE real32
#include "../ftorch/ftorch_closeness.inc"

  recursive subroutine announce(passed, test_name, print_result)
    logical, intent(in) :: passed
    character(*), intent(in) :: test_name
    logical, intent(in), optional :: print_result

    if (present(print_result)) then
      if (.not. print_result) return
    end if
    write (output_unit, "(4a)") merge("PASSED", "FAILED", passed), " :: [", trim(test_name), "]"
  end subroutine announce

end module ftorch_test_utils
