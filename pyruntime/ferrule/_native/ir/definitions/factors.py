"""What each result of the `factor` primitive is, in NumPy. Matrices lie in the last two axes."""

from __future__ import annotations

import numpy as np


def bearing(order: int) -> np.ndarray:
    """A vector's sign is open. Where signs must agree, it is made to point along this, to which no
    symmetry makes it normal."""
    return np.exp(np.sin(np.arange(1.0, order + 1)))


def signs_of(columns: np.ndarray) -> np.ndarray:
    """What makes each of them point along the `bearing`."""
    along = bearing(columns.shape[-2])[None] @ columns
    return np.where(along < 0, -1, 1).astype(columns.dtype)


def transposed(x: np.ndarray) -> np.ndarray:
    return x.swapaxes(-1, -2)


def cholesky(x: np.ndarray) -> np.ndarray:
    """From the lower triangle. A pivot that is not positive stays, with zeros below it."""
    factor = np.zeros(x.shape, x.dtype)
    for k in range(x.shape[-1]):
        column = x[..., k:, k] - (factor[..., k:, :k] @ factor[..., k, :k, None])[..., 0]
        pivot = column[..., :1]
        factor[..., k:, k] = column * np.where(pivot > 0, 1 / np.sqrt(abs(pivot)), 0)
        factor[..., k, k] = np.where(pivot > 0, np.sqrt(abs(pivot)), pivot)[..., 0]
    return factor


def _swap_rows(x: np.ndarray, row: int, others: np.ndarray) -> None:
    places = others.astype(int)[..., None, None]
    own = x[..., row : row + 1, :].copy()
    x[..., row : row + 1, :] = np.take_along_axis(x, places, -2)
    np.put_along_axis(x, places, own, -2)


def swapped(x: np.ndarray, pivots: np.ndarray, backwards: bool) -> np.ndarray:
    """After the exchanges of rows that `lu` has made, or with those undone."""
    x, rows = x.copy(), range(x.shape[-2])
    for row in reversed(rows) if backwards else rows:
        _swap_rows(x, row, pivots[..., 0, row])
    return x


def lu(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both triangles in one matrix, and the row with which each step has exchanged its own."""
    x, pivots = x.copy(), np.zeros((*x.shape[:-2], 1, x.shape[-1]))
    for k in range(x.shape[-1]):
        pivots[..., 0, k] = k + abs(x[..., k:, k]).argmax(-1)
        _swap_rows(x, k, pivots[..., 0, k])
        pivot, rest = x[..., k, k, None], slice(k + 1, None)
        x[..., rest, k] /= np.where(pivot == 0, 1, pivot)
        x[..., rest, rest] -= x[..., rest, k, None] * x[..., None, k, rest]
    return x, pivots


def substituted(lower: np.ndarray, sides: np.ndarray, has_unit_diagonal: bool) -> np.ndarray:
    x = sides.copy()
    for k in range(x.shape[-2]):
        x[..., k, :] -= (lower[..., k, None, :k] @ x[..., :k, :])[..., 0, :]
        if not has_unit_diagonal:
            x[..., k, :] /= lower[..., k, k, None]
    return x


def _finite_or_zero(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_finite = np.isfinite(x).all((-2, -1), keepdims=True)
    return np.where(is_finite, x, 0), is_finite


def _spectrum(x: np.ndarray, upper: bool) -> dict[str, np.ndarray]:
    x, is_finite = _finite_or_zero(np.tril(transposed(x) if upper else x))
    values, vectors = np.linalg.eigh(x)
    return {
        "eigenvalues": np.where(is_finite, values[..., None, :], np.nan),
        "eigenvectors": vectors * signs_of(vectors),
    }


def _singular(x: np.ndarray, is_full: bool) -> dict[str, np.ndarray]:
    x, is_finite = _finite_or_zero(x)
    left, values, right = np.linalg.svd(x, is_full)
    (left, complement), right = np.split(left, [x.shape[-1]], -1), transposed(right)
    return {
        "singular_values": np.where(is_finite, values[..., None, :], np.nan),
        "left": left * signs_of(right),
        "complement": complement * signs_of(complement),
        "right": right * signs_of(right),
    }


def _eliminated(x: np.ndarray) -> dict[str, np.ndarray]:
    triangles, pivots = lu(x)
    diagonal = triangles.diagonal(0, -2, -1)[..., None, :]
    signed = np.where(pivots == np.arange(x.shape[-1]), diagonal, -diagonal)
    return {
        "triangles": triangles,
        "pivots": pivots,
        "determinant": signed.prod(-1, keepdims=True),
        "log_determinant": np.log(abs(diagonal)).sum(-1, keepdims=True),
    }


def result(x: np.ndarray, method: str, name: str) -> np.ndarray:
    if method == "cholesky":
        return cholesky(x)
    if method == "lu":
        return _eliminated(x)[name]
    if method == "svd":
        return _singular(x, name == "complement")[name]
    return _spectrum(x, method == "upper_eigen")[name]
