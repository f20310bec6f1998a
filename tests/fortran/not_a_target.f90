!> Must not compile: a view would outlive what the compiler promises about these arrays.
program not_a_target
  use ferrule, only: ferrule_view
  implicit none (type, external)
  real :: plain(3)
  real, target :: x(3)
  type(ferrule_view) :: view

  view = ferrule_view(x)
  view = ferrule_view(plain)
  view = ferrule_view(2*x)
end program not_a_target
