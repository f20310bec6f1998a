!> A host with its own BLAS runs algebra.pt, in both precisions, and then calls dgemm itself.
!>
!> BLAS_INTEGER is the kind of that library's integers.
program own_blas
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use ferrule, only: ferrule_model
  implicit none (type, external)
  integer(BLAS_INTEGER), parameter :: n = 40
  type(ferrule_model) :: net
  real(real64) :: a(n, n, 3), results(3, 8), square(n, n)
  real(real32) :: single_results(3, 8)
  integer :: unit

  interface
    subroutine dgemm(transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
      import :: int32, int64, real64
      implicit none (type, external)
      character, intent(in) :: transa, transb
      integer(BLAS_INTEGER), intent(in) :: m, n, k, lda, ldb, ldc
      real(real64), intent(in) :: alpha, beta, a(lda, k), b(ldb, n)
      real(real64), intent(inout) :: c(ldc, n)
    end subroutine dgemm
  end interface

  open (newunit=unit, file="matrices.bin", access="stream", action="read")
  read (unit) a
  close (unit)

  call net%load("algebra.pt", engine="torch")
  call net%forward(a, results)
  call net%forward(real(a, real32), single_results)
  print "(3es25.16)", results, single_results

  square = 0
  call dgemm("N", "N", n, n, n, 1.0_real64, a, n, a, n, 0.0_real64, square, n)
  if (any(abs(square - matmul(a(:, :, 1), a(:, :, 1))) > 1e-12_real64)) error stop "dgemm is wrong"
end program own_blas
