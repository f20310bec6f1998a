!> Call machine-learned models from Fortran. This module is all that a program needs.
module ferrule
  use ferrule_arrays, only: ferrule_view
  use ferrule_devices, only: ferrule_ipu_count
  use ferrule_models, only: ferrule_model, ferrule_read_metadata
  implicit none (type, external)
  private
  public :: ferrule_model, ferrule_ipu_count, ferrule_view, ferrule_read_metadata
end module ferrule
