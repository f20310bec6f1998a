! What the procedures in model_arrays.inc use. Being external, they have no host to share it.
#ifdef INTERFACE_ONLY
  import
#else
  use, intrinsic :: iso_c_binding, only: c_int32_t
  use, intrinsic :: iso_fortran_env, only: real32, real64
  use ferrule_arrays, only: describe, explain_arrays
  use ferrule_c
  use ferrule_derivatives_c
  use ferrule_descriptors, only: descriptor, read_descriptor
  use ferrule_errors, only: explain, report
  use ferrule_models, only: ferrule_model
#endif
  implicit none (type, external)
