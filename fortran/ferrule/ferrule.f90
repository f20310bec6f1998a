!> Call machine-learned models from Fortran. This module is all that a program needs.
module ferrule
  use ferrule_arrays, only: ferrule_view
  use ferrule_collectives, only: ferrule_all_reduce, ferrule_broadcast, ferrule_reduce
  use ferrule_devices, only: ferrule_cuda_set_stream, ferrule_ipu_count
  use ferrule_halos, only: ferrule_exchange_back, ferrule_exchange_forward, ferrule_exchange_sum, &
    ferrule_halo
  use ferrule_models, only: ferrule_model, ferrule_read_metadata
  use ferrule_trainers, only: ferrule_trainer
  implicit none (type, external)
  private
  public :: ferrule_model, ferrule_view, ferrule_read_metadata
  public :: ferrule_cuda_set_stream, ferrule_ipu_count
  public :: ferrule_trainer, ferrule_all_reduce, ferrule_reduce, ferrule_broadcast
  public :: ferrule_halo, ferrule_exchange_forward, ferrule_exchange_back, ferrule_exchange_sum
end module ferrule
