! What the procedures in trainer_arrays.inc use. Being external, they have no host to share it.
#ifdef INTERFACE_ONLY
  import
#else
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use ferrule_arrays, only: describe
  use ferrule_c
  use ferrule_descriptors, only: descriptor, read_descriptor
  use ferrule_errors, only: explain, report
  use ferrule_trainers, only: backward_on_arrays, ferrule_trainer, step_on_arrays
#endif
  implicit none (type, external)
