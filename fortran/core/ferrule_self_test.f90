!> The readers of array descriptors rely on layouts that no standard fixes. So at its first use
!> either of them runs `ferrule_test_descriptors`, which stops the program if they read wrongly.
module ferrule_self_test
  implicit none (type, external)
  private
  public :: descriptors_untested, ferrule_test_descriptors

  !> Threads that start together may each run the test, which is harmless.
  logical, volatile :: descriptors_untested = .true.

  interface
    !> External, because it calls the readers as a program does.
    recursive subroutine ferrule_test_descriptors()
      implicit none (type, external)
    end subroutine ferrule_test_descriptors
  end interface

end module ferrule_self_test
