"""A model that reaches much of BLAS and LAPACK, for own_blas.F90."""

from pathlib import Path

import numpy as np
import torch

SOURCE = Path(__file__).with_name("own_blas.F90")
HOST_LIBRARIES = {
    "openblas": ["-DBLAS_INTEGER=int32", "-l:libopenblas.so.0"],
    "openblas-with-64-bit-integers": ["-DBLAS_INTEGER=int64", "-l:libopenblas64.so.0"],
}


class Algebra(torch.nn.Module):
    def forward(self, a):
        square = torch.bmm(a, a.transpose(1, 2)) + torch.eye(a.shape[1], dtype=a.dtype)
        z = torch.complex(a[0, 0], a[1, 0])
        results = [
            square,
            torch.stack([matrix @ a[0] for matrix in a]),
            torch.stack([torch.mv(matrix, a[0, 0]) for matrix in a]),
            torch.stack([torch.dot(m[0], m[1]) + torch.vdot(z, z * m[0]).real for m in a]),
            torch.linalg.solve(square, a),
            torch.linalg.cholesky(square),
            torch.linalg.eigvalsh(square),
            torch.linalg.svdvals(a).exp(),
        ]
        return torch.stack([result.abs().reshape(3, -1).sum(1) for result in results])


def prepare(folder):
    """Writes the model and its input. Gives what torch computes in a process of its own."""
    matrices = np.random.default_rng(0).normal(scale=0.2, size=(3, 40, 40))
    matrices.tofile(folder / "matrices.bin")
    torch.jit.script(Algebra()).save(str(folder / "algebra.pt"))
    return Algebra()(torch.from_numpy(matrices)).numpy()


def assert_right(printed, expected):
    double, single = np.loadtxt(printed.splitlines()).reshape(2, *expected.shape)
    np.testing.assert_allclose(double, expected, rtol=1e-11)
    np.testing.assert_allclose(single, expected, rtol=1e-4)
