"""Many ranks, on the host's own MPI and on NCCL: see docs/mpi.md."""
