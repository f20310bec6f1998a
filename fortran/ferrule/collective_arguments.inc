! What the procedures in collective_arrays.inc have in common. Being external, they have no host.
#ifdef INTERFACE_ONLY
  import
  implicit none (type, external)
  ELEMENT, intent(inout), target :: a(..)
#else
  use, intrinsic :: iso_c_binding
  use ferrule_arrays, only: describe
  use ferrule_c
  use ferrule_collectives, only: admit
  use ferrule_descriptors, only: descriptor, read_descriptor
  use ferrule_errors, only: explain, report
  use ferrule_strings, only: c_string
  use ferrule_training_c
  implicit none (type, external)
  ANY_RANK(ELEMENT), intent(inout), target :: a
  type(c_array) :: array(1)
  integer(status_kind) :: status
#endif
  integer, intent(out), optional :: stat
  character(:), allocatable, intent(inout), optional :: errmsg
