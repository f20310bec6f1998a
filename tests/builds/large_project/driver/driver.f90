program driver
  use, intrinsic :: iso_fortran_env, only: real64
  use physics, only: closure
  ! allow(implicit-external-procedures)
  implicit none
  real(real64) :: y(2, 2)

  call closure(real(reshape([1, 2, 3, 4, 5, 6], [3, 2]), real64), y)
  print "(2f12.6)", y
end program driver
