/* All that ranks/mpi.c looks up in the host's MPI. */
#pragma once

/* clang-format off */
#define MPI_FUNCTIONS(X)                                                                      \
  X(MPI_Initialized) X(MPI_Finalized) X(MPI_Allreduce) X(MPI_Reduce) X(MPI_Bcast)             \
  X(MPI_Gatherv) X(MPI_Comm_test_inter) X(MPI_Comm_rank) X(MPI_Comm_size) X(MPI_Comm_dup)     \
  X(MPI_Comm_free) X(MPI_Comm_create_keyval) X(MPI_Comm_get_attr) X(MPI_Comm_set_attr)

#define NAMES_IN_OPEN_MPI(X)                                                                  \
  X(MPI_Comm_f2c) X(MPI_Comm_c2f) X(ompi_mpi_comm_world) X(ompi_mpi_comm_self)                \
  X(ompi_mpi_comm_null) X(ompi_mpi_float) X(ompi_mpi_double) X(ompi_mpi_int8_t)               \
  X(ompi_mpi_int16_t) X(ompi_mpi_int32_t) X(ompi_mpi_int64_t) X(ompi_mpi_uint8_t)             \
  X(ompi_mpi_c_float_complex) X(ompi_mpi_c_double_complex) X(ompi_mpi_op_max)                 \
  X(ompi_mpi_op_min) X(ompi_mpi_op_sum) X(ompi_mpi_op_prod)

#define NAMES_IN_MPICH(X) X(MPIR_Dup_fn)
/* clang-format on */
