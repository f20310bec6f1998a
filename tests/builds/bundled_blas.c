/* A simulation's private BLAS, as old codes carry one. Torch must never be led into it. */
#include <stdio.h>
#include <stdlib.h>

#define PRIVATE(name)                              \
  void name(void) {                                \
    fputs("torch called our " #name "\n", stderr); \
    abort();                                       \
  }

PRIVATE(sgemm_)
PRIVATE(cblas_sgemm_batch)
PRIVATE(cblas_dgemm_batch)
PRIVATE(ddot_)
PRIVATE(zdotc_)
PRIVATE(dgetrf_)
PRIVATE(ssyevd_)
PRIVATE(vmdExp)

/* Only what own_blas.F90 asks for. It says that it ran, so the host is seen to keep its own. */
void dgemm_(const char *transa, const char *transb, const int *m, const int *n, const int *k,
            const double *alpha, const double *a, const int *lda, const double *b, const int *ldb,
            const double *beta, double *c, const int *ldc) {
  (void)transa, (void)transb, (void)beta;
  fputs("our dgemm\n", stderr);
  for (int j = 0; j < *n; j++)
    for (int l = 0; l < *k; l++)
      for (int i = 0; i < *m; i++) c[i + j * *ldc] += *alpha * a[i + l * *lda] * b[l + j * *ldb];
}
